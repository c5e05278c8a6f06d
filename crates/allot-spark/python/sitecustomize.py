"""Gives a Python worker of Spark's the GPUs of its executor, whatever spark.executorEnv says."""

import contextlib
import importlib
import json
import os
import sys

# Only in the process that the JVM starts. What a task then sets for its own children is its business.
for name, value in json.loads(os.environ.pop("ALLOT_GPU_VARIABLES", "{}")).items():
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value

# This module has hidden any other of its name.
here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != here]
this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, this)
