"""Stops its context on the way out of a job that fails."""

from pyspark import SparkContext

sc = SparkContext()
try:
    sc.parallelize([0], 1).map(lambda number: 1 / number).collect()
finally:
    sc.stop()
