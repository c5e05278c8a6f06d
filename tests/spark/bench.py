"""The Spark driver of the benchmarks. It says what it has measured in lines that begin with "bench:"."""

import os
import sys
import time

from pyspark import SparkConf, SparkContext


def say(*words):
    print("bench:", *words, flush=True)


def pipe(lines):
    """For each line of input, JVM tasks that each start a program. No Python is on their path."""
    sc = SparkContext()

    def run(count, program):
        return sc._jsc.parallelize(sc._jvm.java.util.ArrayList(), count).pipe(program).count()

    run(32, "/bin/true")
    say("warm")
    for number, line in enumerate(lines):
        count, program = line.split()
        start = time.monotonic()
        run(int(count), program)
        say("round", number, time.monotonic() - start)


def register(lines):
    """For each line of input, an application that stops once its executor has written the time."""
    for number, _ in enumerate(lines):
        stamp = os.path.abspath(f"stamp-{number}")
        conf = SparkConf().setExecutorEnv("JAVA_HOME", os.path.abspath("stand-in")).setExecutorEnv("STAMP", stamp)
        with SparkContext(conf=conf):
            while not (os.path.exists(stamp) and os.path.getsize(stamp)):
                time.sleep(0.01)
        with open(stamp) as file:
            say("round", number, file.read().strip())


with open(sys.argv[2]) as given:
    {"pipe": pipe, "register": register}[sys.argv[1]](given)
