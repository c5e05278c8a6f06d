"""A connection to a cluster: submitting, finding and changing applications."""

from __future__ import annotations

import json
import os
import subprocess
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Union, cast

from typing_extensions import Unpack

from . import _native, _options
from ._administration import Administration
from ._application import Application, wait_for_end
from ._calls import parsed, result
from ._changes import change, update_arguments
from ._errors import AllotError, BadRequest, warn
from ._options import App, Conf, Duration, FilePath, Moment, RunOptions, Seconds, Selection, SubmitOptions
from ._programs import allot_program
from .types import Changed, QueueEntry

Apps = Union[App, Iterable[App]]
# The status with which `allot` reports a bad request.
BAD_REQUEST = 2

# So that a private cluster can close those that lead to it.
connections: weakref.WeakSet[_native.Connection] = weakref.WeakSet()


def connect(
    master: str | None = None,
    *,
    token: str | None = None,
    conf: Conf | None = None,
    properties_file: FilePath | None = None,
) -> Cluster:
    """Connects to a cluster. What is not given is found as `allot` finds it.

    `master` is "HOST:PORT", or several of those with commas. `conf` has settings, as `--conf` does.
    """
    connection = _native.Connection(master, token, properties_file, _options.pairs("conf", conf))
    result(connection.reach())
    connections.add(connection)
    return Cluster(connection, token)


class Cluster(Administration):
    """What `connect` and `local` give. Threads may share it, and it works in the child of a fork.

    The methods that take `*apps` and a selection act on the applications that are named and match the keywords.
    """

    def __init__(self, connection: _native.Connection, token: str | None) -> None:
        self._connection = connection
        self._token = token

    @property
    def master(self) -> str:
        return self._connection.master

    def _submit(self, work: _native.Work) -> Application:
        return Application(self._connection, parsed(work.submit(self._connection)))

    def run(self, command: Sequence[FilePath], **options: Unpack[RunOptions]) -> Application:
        """Submits a command, a gang or an array, and returns at once. The keywords are the options of `allot run`."""
        _options.check_keywords(options, RunOptions)
        conf = _options.pairs("conf", options.get("conf"))
        with _options.entries_in_files(options) as with_files:
            flags = [*_options.flags(with_files), "--", *_options.argv(command)]
            work = _native.Work.of_run(self._connection, flags, conf, None)
        return self._submit(work)

    def submit(self, job: FilePath | Mapping[str, Any], **options: Unpack[SubmitOptions]) -> Application:
        """Submits a job file, or a dict with its content. The keywords are the options of `allot submit`."""
        _options.check_keywords(options, SubmitOptions)
        conf = _options.pairs("conf", options.get("conf"))
        with _options.job_file(job) as path:
            work = _native.Work.of_job_file(self._connection, [*_options.flags(options), "--", path], conf)
        return self._submit(work)

    def spark_submit(self, arguments: Sequence[FilePath]) -> Application:
        """Submits a Spark application in cluster mode, with the arguments of `spark-submit`, and returns its driver."""
        detached = ["--deploy-mode", "cluster", "--conf", "spark.standalone.submit.waitAppCompletion=false"]
        command = [allot_program(), "--master", self.master, "spark-submit", *detached, *_options.argv(arguments)]
        environment = os.environ if self._token is None else {**os.environ, "ALLOT_TOKEN": self._token}
        ended = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        if ended.returncode != 0:
            raise (BadRequest if ended.returncode == BAD_REQUEST else AllotError)(ended.stderr.strip())
        return self.app(ended.stdout.strip())

    def app(self, id_or_name: str | int) -> Application:
        """An id, the number at its end, or a name, which means your latest application of that name."""
        return Application(self._connection, parsed(_native.application(self._connection, str(id_or_name))))

    def apps(
        self, *apps: Apps, until: Moment | None = None, limit: int | None = None, **selection: Unpack[Selection]
    ) -> list[Application]:
        """The applications, with those in the history, oldest first. With `limit`, only the latest so many."""
        flags = [*_options.flags({"until": until, "limit": limit}), *_options.selection_flags(apps, selection)]
        return [Application(self._connection, info) for info in parsed(_native.applications(self._connection, flags))]

    def ps(self, *apps: Apps, limit: int | None = None, **selection: Unpack[Selection]) -> list[QueueEntry]:
        """What runs and waits, everyone's, in the order of the queue."""
        entries, omitted = result(
            _native.queue(self._connection, _options.selection_flags(apps, selection), limit or 0)
        )
        if omitted and limit is None:
            warn(f"{omitted} more are not listed; narrow the list, as with user or state")
        return cast("list[QueueEntry]", json.loads(entries))

    def wait(self, apps: Iterable[App], timeout: Seconds | None = None, *, check: bool = False) -> list[Application]:
        """Like `Application.wait`, for all of them within one timeout. With `check`, the first failure is raised."""
        deadline = time.monotonic() + _options.seconds("timeout", timeout)
        ended = []
        for app in _options.several(apps):
            if not isinstance(app, Application):
                app = Application(
                    self._connection, wait_for_end(self._connection, _options.text(app), deadline - time.monotonic())
                )
            ended.append(app.wait(deadline - time.monotonic(), check=check))
        return ended

    def _change(
        self,
        name: str,
        apps: Sequence[Apps],
        selection: Selection,
        reason: str,
        arguments: Sequence[str] = (),
        waits: bool = False,
    ) -> Changed:
        if unset := [keyword for keyword, value in selection.items() if value is None]:
            raise BadRequest(f"{unset[0]} is None, which would select more; give it a value, or leave it out")
        return change(self._connection, _options.selection_flags(apps, selection), name, arguments, reason, waits=waits)

    def kill(self, *apps: Apps, reason: str = "", wait: bool = True, **selection: Unpack[Selection]) -> Changed:
        return self._change("kill", apps, selection, reason, waits=wait)

    def hold(self, *apps: Apps, reason: str = "", **selection: Unpack[Selection]) -> Changed:
        return self._change("hold", apps, selection, reason)

    def release(self, *apps: Apps, reason: str = "", **selection: Unpack[Selection]) -> Changed:
        return self._change("release", apps, selection, reason)

    def requeue(self, *apps: Apps, reason: str = "", **selection: Unpack[Selection]) -> Changed:
        return self._change("requeue", apps, selection, reason)

    def update(
        self,
        *apps: Apps,
        time_limit: Duration | None = None,
        priority: int | None = None,
        max_running: int | str | None = None,
        reason: str = "",
        **selection: Unpack[Selection],
    ) -> Changed:
        return self._change("update", apps, selection, reason, update_arguments(time_limit, priority, max_running))

    def __repr__(self) -> str:
        return f"<allot.Cluster {self.master}>"
