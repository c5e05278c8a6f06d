"""Each test gets a folder and a home of its own, and nothing that names another cluster."""

import os

import allot
import pytest
from daemons import Daemons


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("ALLOT_", "SPARK_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cluster():
    with allot.local(fake="gpu=2,fpga=1") as private:
        yield private


@pytest.fixture
def daemons(folder, monkeypatch):
    """A master with a store and a worker with two GPUs, each of which can be restarted."""
    with Daemons(folder) as running:
        monkeypatch.setenv("ALLOT_MASTER", running.address)
        yield running
