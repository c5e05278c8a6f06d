"""Dask and Ray from PyPI, as gangs of three members on two machines, with the manual's own command lines."""

import subprocess
import sys
from pathlib import Path

import pytest
from daemons import EXAMPLES, REPOSITORY


def run_recipe(script, change=lambda source: source):
    Path(script).write_text(change((EXAMPLES / script).read_text()))
    blocks = (REPOSITORY / "docs/user/recipes.md").read_text().split("```sh\n")
    block = next(block for block in (rest.split("```")[0] for rest in blocks[1:]) if script in block)
    command = ["unshare", "--net", sys.executable, "-B", Path(__file__).with_name("two_machines.py"), block]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_dask_computes_with_a_worker_on_each_members_own_gpu():
    ended = run_recipe("dask_gang.py")
    assert ended.returncode == 0, ended.stderr
    assert "sum: 328350\nGPUs: ['0', '0', '1']\n" in ended.stdout


def test_ray_computes_with_all_members_gpus():
    ended = run_recipe("ray_gang.py")
    assert ended.returncode == 0, ended.stderr
    assert "sum: 328350\nGPUs: 3.0\n" in ended.stdout


@pytest.mark.parametrize("script", ["dask_gang.py", "ray_gang.py"])
def test_the_gang_fails_when_the_computation_does(script):
    ended = run_recipe(script, lambda source: source.replace("number**2", "1 / number"))
    assert (ended.returncode, "ZeroDivisionError" in ended.stderr) == (1, True), ended.stderr
