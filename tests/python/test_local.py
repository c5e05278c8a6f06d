"""The private cluster, and the installed package."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import allot
import pytest
from daemons import REPOSITORY, python, script_output, started, wait_for


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_it_leaves_no_process_file_or_variable_behind(folder):
    with allot.local(fake={"gpu": 1}) as cluster:
        pid = started(cluster, "echo $$").logs().stdout.split()[0]
    assert (is_alive(pid), list(folder.iterdir()), "ALLOT_MASTER" in os.environ) == (False, [], False)


def test_it_ends_with_a_python_that_is_killed():
    source = """
import allot, time
with allot.local(fake="gpu=1") as cluster:
    print(next(cluster.run(["sh", "-c", "echo $$; exec sleep 1000"]).follow()).stdout, flush=True)
    time.sleep(1000)
"""
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, text=True) as client:
        pid = int(client.stdout.readline())
        client.kill()
    wait_for(lambda: not is_alive(pid))


def test_the_inner_of_two_is_the_one_that_is_found(cluster):
    with allot.local(fake="gpu=5"):
        assert len(allot.connect().devices()) == 5
    assert allot.connect().master == cluster.master


def test_a_bad_list_of_devices_is_named():
    with pytest.raises(allot.BadRequest, match="as in gpu=4"), allot.local(fake="gpu"):
        pass


def test_it_finds_its_program_without_the_path():
    source = "import allot\nwith allot.local('gpu=3') as cluster: print(len(cluster.devices()))"
    assert python("-c", source, env={"PATH": "/usr/bin:/bin"}).stdout == "3\n"


@pytest.mark.parametrize("program", ["allot", "allot-master", "allot-worker"])
def test_the_wheel_has_each_program_at_the_modules_version(program):
    printed = subprocess.check_output([Path(sys.executable).with_name(program), "--version"], text=True)
    assert printed.split() == [program, allot.__version__]


def test_the_wheel_is_for_the_stable_abi():
    assert "Tag: cp39-abi3-" in metadata.distribution("allot").read_text("WHEEL")


def test_the_readmes_example_runs():
    source = (REPOSITORY / "README.md").read_text().split("```python\n")[1].split("```")[0]
    assert script_output(source) == '{"gpu":{"addresses":["0"],"share":0.25}}\n'


def test_a_wait_does_not_outlast_it():
    with allot.local(fake="gpu=1") as cluster:
        app = started(cluster)
    with pytest.raises(allot.Unreachable, match="has ended"):
        app.wait()


def test_several_do_not_all_begin_with_the_same_port():
    def first_port():
        with allot.local(fake="gpu=1") as cluster:
            return cluster.run(["printenv", "ALLOT_PORT_WEB"], port="web").wait().logs().stdout

    assert len({first_port() for _ in range(4)}) > 1
