"""Runs several programs, each with a Spark context of its own, in one JVM. Each argument is one's command line."""

import json
import runpy
import sys

for line in sys.argv[1:]:
    sys.argv = json.loads(line)
    runpy.run_path(sys.argv[0], run_name="__main__")
