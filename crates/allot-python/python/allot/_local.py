"""A private cluster on this machine."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping

from . import _options
from ._cluster import Cluster, connect, connections
from ._errors import BadRequest
from ._options import Conf
from ._pool.pool import kill_pools_of
from ._programs import allot_program


@contextlib.contextmanager
def variables(**values: str) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(earlier)


@contextlib.contextmanager
def local(
    fake: str | Mapping[str, int] | None = None,
    *,
    cores: int | None = None,
    memory: str | None = None,
    conf: Conf | None = None,
) -> Iterator[Cluster]:
    """Runs a master and a worker for as long as the `with` block, or as this process. They keep nothing.

    `fake` makes devices up, as in "gpu=4,fpga=2" or {"gpu": 4}. Without it, the worker offers this machine's own.
    `conf` has the worker's settings. Within the block, `connect()`, `Executor()` and the program `allot` use this
    cluster, because ALLOT_MASTER and ALLOT_TOKEN are set.
    """
    devices = ",".join(_options.pairs("fake", fake)) if isinstance(fake, Mapping) else fake
    # A made-up machine has nothing to do with this one's settings.
    properties_file = os.devnull if devices else None
    flags = _options.flags({"fake": devices, "cores": cores, "memory": memory, "properties_file": properties_file})
    command = [allot_program(), "local", "--private", *flags, *(f"--conf={it}" for it in _options.pairs("conf", conf))]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        # In a session of its own, so that Ctrl-C reaches only this process. It stops when its input is closed.
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True, start_new_session=True) as daemons,
    ):
        assert daemons.stdout is not None
        announcement = daemons.stdout.readline()
        if not announcement:
            log.seek(0)
            raise BadRequest(log.read().strip().removeprefix("allot: error: ") or "the local cluster did not start")
        access = json.loads(announcement)
        try:
            with variables(ALLOT_MASTER=access["master"], ALLOT_TOKEN=access["token"]):
                yield connect(access["master"], token=access["token"], properties_file=os.devnull)
        finally:
            kill_pools_of(access["master"])
            for connection in list(connections):
                if connection.master == access["master"]:
                    connection.close()
            # The child of a fork may hold its input open.
            daemons.terminate()
