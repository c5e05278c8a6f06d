"""Snakemake from PyPI, through its generic cluster executor and the example's profile."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from daemons import EXAMPLES, PATIENCE, gpus_in_use, wait_for

SNAKEFILE = """
rule all:
    input: "report.txt"

rule train:
    output: "model-{seed}.txt"
    resources: gpus=1
    threads: 2
    shell: "COMMAND >{output}"

rule summarise:
    input: expand("model-{seed}.txt", seed=[1, 2])
    output: "report.txt"
    shell: "cat {input} >{output}"
"""


@pytest.fixture
def start(cluster):
    shutil.copytree(EXAMPLES / "snakemake", "allot")
    started = []

    def start_with(command):
        Path("Snakefile").write_text(SNAKEFILE.replace("COMMAND", command))
        words = ["snakemake", "--profile", "allot", "--seconds-between-status-checks", "1"]
        started.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start_with
    for process in started:
        process.kill()
        process.wait()


def status(process):
    stderr = process.communicate(timeout=PATIENCE)[1]
    print(stderr)
    return process.returncode


def test_each_job_gets_its_rules_resources(start, cluster):
    assert status(start("echo $ALLOT_CPUS $(echo $ALLOT_RESOURCE_GPU | wc -w)")) == 0
    assert Path("report.txt").read_text() == "2 1\n2 1\n"
    assert [app.name for app in cluster.apps()] == ["train", "train", "summarise"]


def test_a_job_that_fails_fails_the_workflow(start, cluster):
    assert status(start("false")) == 1
    assert {(app.name, app.state) for app in cluster.apps()} == {("train", "failed")}


def test_a_job_that_someone_kills_fails_the_workflow(start, cluster):
    process = start("sleep 1000")
    wait_for(lambda: gpus_in_use(cluster) == 2)
    cluster.kill(mine=True)
    assert status(process) == 1


def test_ctrl_c_cancels_the_running_jobs(start, cluster):
    process = start("touch started-{wildcards.seed}; sleep 1000")
    wait_for(lambda: len(list(Path().glob("started-*"))) == 2)
    process.send_signal(signal.SIGINT)
    status(process)
    assert [app.state for app in cluster.wait(cluster.apps(), PATIENCE)] == ["killed", "killed"]
