"""Makes a context, runs its argument, and exits with the `status` that this has set."""

import os  # noqa: F401
import sys

from pyspark import SparkContext


def main():
    names = {**globals(), "sc": SparkContext()}
    exec(sys.argv[1], names)  # noqa: S102
    return names.get("status")


sys.exit(main())
