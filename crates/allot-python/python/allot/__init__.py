"""Runs commands and Python functions on the GPUs and FPGAs of an Allot cluster.

>>> import allot
>>> with allot.local(fake="gpu=2") as cluster:
...     cluster.run(["printenv", "CUDA_VISIBLE_DEVICES"], gpus=2).wait().logs().stdout
'0,1\\n'
"""

from . import types
from ._application import Application, Event, Forwarding, Logs
from ._cluster import Cluster, connect
from ._errors import (
    AllotError,
    AllotWarning,
    ApplicationFailed,
    BadRequest,
    BrokenPool,
    Denied,
    ProcessDied,
    Refused,
    RemoteError,
    Unreachable,
)
from ._local import local
from ._native import VERSION as __version__
from ._pool.executor import Executor

__all__ = [
    "AllotError",
    "AllotWarning",
    "Application",
    "ApplicationFailed",
    "BadRequest",
    "BrokenPool",
    "Cluster",
    "Denied",
    "Event",
    "Executor",
    "Forwarding",
    "Logs",
    "ProcessDied",
    "Refused",
    "RemoteError",
    "Unreachable",
    "__version__",
    "connect",
    "local",
    "types",
]
