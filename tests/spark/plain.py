"""An application that knows nothing of Allot. With an argument, it fails unless that file exists, and makes it."""

import sys
from pathlib import Path

from pyspark import SparkContext

if len(sys.argv) > 1 and not Path(sys.argv[1]).exists():
    Path(sys.argv[1]).touch()
    sys.exit(7)
sc = SparkContext.getOrCreate()
gpus = {name: list(resource.addresses) for name, resource in sc.resources.items()}
print("result:", sc.parallelize(range(101), 2).sum(), gpus)
