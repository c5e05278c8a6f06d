"""Prints the cards that a CUDA program finds in a task that ignores its address, and in one that copies it."""

import os
import subprocess
import sys

from pyspark import SparkContext, TaskContext

REPORT = [sys.executable, sys.argv[1]]


def look(_):
    address = TaskContext.get().resources()["gpu"].addresses[0]
    ignoring = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    copying = {**ignoring, "CUDA_VISIBLE_DEVICES": address}
    return [subprocess.check_output(REPORT, env=env, text=True).strip() for env in (ignoring, copying)]


print("found:", *SparkContext.getOrCreate().parallelize([0], 1).flatMap(look).collect())
