"""Adds bytecode to pyspark.zip, which every driver and Python worker would otherwise compile anew for two seconds."""

import py_compile
import zipfile
from importlib.util import find_spec
from pathlib import Path

home = Path(find_spec("pyspark").origin).parent
with zipfile.ZipFile(home / "python/lib/pyspark.zip", "a") as archive:
    names = set(archive.namelist())
    for name in names:
        source = home.parent / name
        if name.endswith(".py") and f"{name}c" not in names and source.is_file():
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            archive.write(py_compile.compile(source, invalidation_mode=unchecked, doraise=True), f"{name}c")
