"""Runs a function from a directory that the worker does not have."""

import os
import socket
from pathlib import Path

import allot
from cluster import cluster


def where(path):
    return f"{socket.gethostname()} sees the laptop's file: {path.exists()}"


with cluster():
    Path("project").mkdir()
    os.chdir("project")
    own = Path("notes").absolute()
    own.touch()
    with allot.Executor() as pool:
        print(pool.submit(where, own).result())
