"""Makes a context, and then runs its argument."""

import os  # noqa: F401
import sys

from pyspark import SparkContext

sc = SparkContext()
exec(sys.argv[1])  # noqa: S102
