"""Has its master in its code, and makes a second context from the settings of the first."""

import sys

from pyspark import SparkContext
from pyspark.sql import SparkSession


def report(sc):
    print(sc.master, sc.getConf().get("spark.master"), sc.range(101).sum(), flush=True)


first = SparkSession.builder.master(sys.argv[1]).getOrCreate().sparkContext
report(first)
settings = first.getConf()
first.stop()
report(SparkContext(conf=settings))
