"""A driver that does what a test tells it to.

Its argument is a folder, in which call N appears as the file N: a JSON list of a function's name and its arguments.
The answer is a line on stdout.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark import BarrierTaskContext, SparkContext, TaskContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession

sc = SparkContext()
sc.setLogLevel("WARN")
HERE = Path.cwd()


def wait_until(is_so):
    while not is_so():
        time.sleep(0.02)


def surroundings(_):
    gpu = TaskContext.get().resources().get("gpu")
    return {
        "gpus": sorted(gpu.addresses) if gpu else [],
        "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "held": os.environ.get("ALLOT_RESOURCE_GPU"),
        "greeting": os.environ.get("GREETING"),
        "site": os.environ.get("SITE"),
    }


def profile(task_gpus, executor_gpus=None):
    builder = ResourceProfileBuilder().require(TaskResourceRequests().cpus(1).resource("gpu", task_gpus))
    if executor_gpus is not None:
        builder = builder.require(ExecutorResourceRequests().cores(1).memory("600m").resource("gpu", executor_gpus))
    return builder.build


def app_id():
    return sc.applicationId


def look(*amounts):
    """What one task is given, under the default profile or one with these amounts."""
    tasks = sc.parallelize([0], 1).map(surroundings)
    return (tasks.withResources(profile(*amounts)) if amounts else tasks).collect()[0]


def together(count):
    """The GPUs of tasks that end only if they all run at once."""

    def meet(number):
        (HERE / f"met.{number}").touch()
        wait_until(lambda: len(list(HERE.glob("met.*"))) == count)
        return surroundings(number)["gpus"]

    return sorted(sc.parallelize(range(count), count).map(meet).collect())


def shuffled_sum():
    """Adds up through the same shuffle each time. Also returns how often a task of its map side has run."""
    return SHUFFLED.values().sum(), len((HERE / "mapped").read_text())


def forget_shuffle():
    SHUFFLED.values().cleanShuffleDependencies(blocking=True)


def note_mapping(numbers):
    with (HERE / "mapped").open("a") as file:
        file.write("x")
    return ((number % 2, number) for number in numbers)


SHUFFLED = sc.parallelize(range(1000), 4).mapPartitions(note_mapping).reduceByKey(lambda a, b: a + b, 2)


def barrier(count, task_gpus):
    def gather(_):
        context = BarrierTaskContext.get()
        yield sorted(context.allGather(context.resources()["gpu"].addresses[0]))

    return (
        sc.parallelize(range(count), count).barrier().mapPartitions(gather).withResources(profile(task_gpus)).collect()
    )


def held_sum(name):
    """Adds up through a shuffle. After it, a task writes its executor's id to `name` and waits for `name`.go."""

    def hold(pair):
        if pair[0] == 0:
            (HERE / name).write_text(os.environ["ALLOT_EXECUTOR_ID"] + "\n")
            wait_until((HERE / f"{name}.go").exists)
        return pair[1], TaskContext.get().attemptNumber() if pair[0] == 0 else 0

    pairs = sc.parallelize(range(1000), 4).map(lambda number: (number % 2, number))
    results = pairs.reduceByKey(lambda a, b: a + b, 2).map(hold).collect()
    return {"sum": sum(total for total, _ in results), "attempt": max(attempt for _, attempt in results)}


def sql():
    return SparkSession(sc).range(100).selectExpr("sum(id)").first()[0]


def finish():
    sc.stop()
    sys.exit(0)


for number in itertools.count(1):
    call = Path(sys.argv[1], str(number))
    wait_until(call.exists)
    name, *arguments = json.loads(call.read_text())
    try:
        answer = globals()[name](*arguments)
    except Py4JJavaError as error:
        answer = {"error": str(error)[:3000]}
    print(f"\nanswer {json.dumps(answer)}", flush=True)
