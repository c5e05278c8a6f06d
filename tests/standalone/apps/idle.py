"""Shuffles, stays idle until a line comes on stdin, and runs the same job again."""

import sys

from pyspark import SparkContext

sc = SparkContext("spark://gpu-box-1:7077")
mapped = sc.accumulator(0)


def pairs(numbers):
    mapped.add(1)
    return ((number % 10, number) for number in numbers)


sums = sc.parallelize(range(10_000), 8).mapPartitions(pairs).reduceByKey(lambda a, b: a + b, 4).values()
print("sum", sums.sum(), "map tasks", mapped.value, flush=True)
sys.stdin.readline()
print("sum", sums.sum(), "map tasks", mapped.value, flush=True)
