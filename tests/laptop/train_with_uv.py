"""Runs the guide's example: a uv project with a dependency, on a worker that cannot see it."""

import zipfile
from pathlib import Path

from cluster import allot, cluster

PROJECT = """
[project]
name = "train"
version = "1"
requires-python = ">=3.8"
dependencies = ["model"]

[tool.uv]
no-index = true
find-links = ["wheels"]
python-downloads = "never"
"""
TRAIN = """
import os, pathlib, sys, model
pathlib.Path("out").mkdir()
pathlib.Path("out/weights").write_text(model.WEIGHTS)
print(os.path.relpath(sys.prefix), "has the laptop's files:", bool(os.listdir(sys.argv[1])))
"""


def write_wheel():
    Path("wheels").mkdir()
    with zipfile.ZipFile("wheels/model-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("model.py", "WEIGHTS = 'trained'")
        wheel.writestr("model-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: model\nVersion: 1\n")
        wheel.writestr("model-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("model-1.dist-info/RECORD", "")


with cluster():
    write_wheel()
    Path("pyproject.toml").write_text(PROJECT)
    Path("train.py").write_text(TRAIN)
    print(allot("run", "--snapshot", "--", "uv", "run", "train.py", Path.cwd(), check=True).stdout, end="")
    allot("cp", "0:out", ".", check=True)
    print(Path("out/weights").read_text())
