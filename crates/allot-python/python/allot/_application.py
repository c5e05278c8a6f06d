"""One submitted application: waiting for it, reading its output, changing it and entering it."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from signal import Signals

from typing_extensions import Self, Unpack

from . import _native, _options
from ._calls import awaited, parsed, result
from ._changes import change, kill_arguments, update_arguments
from ._errors import AllotError, ApplicationFailed, BadRequest
from ._options import Duration, FilePath, OutputFilter, RerunOptions, Seconds, Tasks
from ._streams import Stream
from .types import ApplicationInfo, State

STDERR_LINES_SHOWN = 20


@dataclass(frozen=True)
class Logs:
    """Output as text, in which what is not UTF-8 has been replaced, and as it was written."""

    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)


@dataclass(frozen=True)
class Event:
    """An application after a change."""

    state: State
    reason: str
    info: ApplicationInfo = field(repr=False)


class Forwarding:
    """A port on this machine that leads to one of an application's, until it is closed or the application ends."""

    def __init__(self, forwarder: _native.Forwarder) -> None:
        self._forwarder = forwarder
        self.host, self.port = forwarder.address

    def close(self) -> None:
        self._forwarder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class OutputDecoder:
    """Keeps a character whole that two chunks of output share."""

    def __init__(self) -> None:
        self._stdout, self._stderr = (codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2))

    def __call__(self, chunk: tuple[bytes, bytes] | None) -> Logs | None:
        (stdout, stderr), is_last = chunk or (b"", b""), chunk is None
        logs = Logs(self._stdout.decode(stdout, is_last), self._stderr.decode(stderr, is_last), stdout, stderr)
        return logs if stdout or stderr or logs.stdout or logs.stderr else None


def native_filter(only: OutputFilter) -> dict[str, object]:
    _options.check_keywords(only, OutputFilter)
    for keyword, value in only.items():
        if isinstance(value, int) and value < 0:
            raise BadRequest(f"{keyword} is {value}; give a number from 0")
    return {**dict.fromkeys(OutputFilter.__annotations__), "tag": False, **only}


async def open_output(
    connection: _native.Connection, app_id: str, only: OutputFilter, *, follows: bool
) -> Stream[Logs]:
    stream = await awaited(_native.output(connection, app_id, native_filter(only), follows))
    return Stream(stream.next, OutputDecoder())


def timed_out(app_id: str) -> TimeoutError:
    return TimeoutError(f"the timeout has passed, and {app_id} has not ended; it goes on")


def wait_for_end(connection: _native.Connection, app_id: str, seconds: float) -> ApplicationInfo:
    """With no time at all, it still asks once."""
    try:
        shown = (
            result(_native.wait(connection, app_id), seconds)
            if seconds > 0
            else result(_native.application(connection, app_id))
        )
    except TimeoutError:
        raise timed_out(app_id) from None
    info: ApplicationInfo = json.loads(shown)
    if info["exit_code"] is None:
        raise timed_out(app_id)
    return info


class Application:
    """Something that was submitted. Dropping this object leaves it running.

    Each property asks the master, until the application has ended.
    """

    def __init__(self, connection: _native.Connection, info: ApplicationInfo) -> None:
        self._connection = connection
        self._info = info

    @property
    def id(self) -> str:
        return self._info["id"]

    @property
    def name(self) -> str:
        return self._info["name"]

    @property
    def state(self) -> State:
        return self.show()["state"]

    @property
    def reason(self) -> str:
        """What it is doing or waiting for, or how it has ended."""
        return self.show()["reason"]

    @property
    def exit_code(self) -> int | None:
        """What `allot run` would exit with, which is 0 only if it has finished. None until it has ended."""
        return self.show()["exit_code"]

    def show(self) -> ApplicationInfo:
        """All that `allot show --json` prints."""
        if self._info["exit_code"] is None:
            self._info = parsed(_native.application(self._connection, self.id))
        return self._info

    def why(self) -> str:
        """The reason with its details, as `allot why` prints it."""
        info = self.show()
        return "\n  ".join([info["reason"], *info["details"]])

    def wait(self, timeout: Seconds | None = None, *, check: bool = False) -> Self:
        """Returns once it has ended, and outlasts any outage of the master.

        After `timeout` seconds it raises TimeoutError. That and Ctrl-C leave the application running. With `check`,
        it raises ApplicationFailed unless the application has finished.
        """
        if self._info["exit_code"] is None:
            self._info = wait_for_end(self._connection, self.id, _options.seconds("timeout", timeout))
        if check and self._info["state"] != "finished":
            raise ApplicationFailed(describe_ending(self))
        return self

    async def wait_async(self, timeout: Seconds | None = None, *, check: bool = False) -> Self:
        """Like `wait`, without blocking the event loop."""
        if self._info["exit_code"] is None:
            limit = None if timeout is None else _options.seconds("timeout", timeout)
            try:
                ended = await asyncio.wait_for(awaited(_native.wait(self._connection, self.id)), limit)
            except asyncio.TimeoutError:
                raise timed_out(self.id) from None
            self._info = json.loads(ended)
        if check and self._info["state"] != "finished":
            raise ApplicationFailed(await describe_ending_async(self))
        return self

    def logs(self, **only: Unpack[OutputFilter]) -> Logs:
        """The output so far. The keywords are the options of `allot logs`."""
        if (output := self._info["output"]) is not None and len(self._info.get("stages", [])) <= 1:
            place = "is discarded" if output == "none" else f"goes to {output}"
            raise AllotError(f"the output of {self.id} {place}, so none is kept to be read")
        stream = result(_native.output(self._connection, self.id, native_filter(only), False))
        chunks = list(iter(lambda: result(stream.next()), None))
        stdout, stderr = (b"".join(chunk[position] for chunk in chunks) for position in range(2))
        return Logs(stdout.decode(errors="replace"), stderr.decode(errors="replace"), stdout, stderr)

    def follow(self, **only: Unpack[OutputFilter]) -> Stream[Logs]:
        """The output from its beginning, piece by piece, until the application has ended. Works with `async for` too."""
        stream = result(_native.output(self._connection, self.id, native_filter(only), True))
        return Stream(stream.next, OutputDecoder())

    def events(self) -> Stream[Event]:
        """The application as it stands and then after each change, until it has ended. Works with `async for` too.

        Changes that follow each other quickly may come as one.
        """
        previous: str | None = None

        def convert(shown: str | None) -> Event | None:
            nonlocal previous
            if shown is None or shown == previous:
                return None
            previous = shown
            self._info = json.loads(shown)
            return Event(self._info["state"], self._info["reason"], self._info)

        return Stream(_native.StateStream(self._connection, self.id).next, convert)

    def _change(self, name: str, arguments: Sequence[str], reason: str, *, waits: bool = False) -> None:
        change(self._connection, ["--", self.id], name, arguments, reason, waits=waits)

    def kill(
        self, *, task: Tasks | int | None = None, stage: str | None = None, reason: str = "", wait: bool = True
    ) -> None:
        """Ends it and waits for its last process, or ends only some tasks of an array or a job."""
        self._change("kill", kill_arguments(task, stage), reason, waits=wait and task is None)

    def hold(self, *, reason: str = "") -> None:
        """Starts nothing more of it until it is released."""
        self._change("hold", [], reason)

    def release(self, *, reason: str = "") -> None:
        self._change("release", [], reason)

    def requeue(self, *, reason: str = "") -> None:
        """Stops it and queues it again under the same id."""
        self._change("requeue", [], reason)

    def signal(self, signal: str | int | Signals, *, reason: str = "") -> None:
        """Sends a signal to its main process."""
        self._change("signal", [_options.text(signal)], reason)

    def update(
        self,
        *,
        time_limit: Duration | None = None,
        priority: int | None = None,
        max_running: int | str | None = None,
        reason: str = "",
    ) -> None:
        """`time_limit` may also be "+2h" for that much more. It and `max_running` may be "none"."""
        self._change("update", update_arguments(time_limit, priority, max_running), reason)

    def rerun(self, **options: Unpack[RerunOptions]) -> Application:
        """Submits it again, or those of its tasks that did not succeed. What is not given stays as it was."""
        _options.check_keywords(options, RerunOptions)
        call = _native.rerun(self._connection, [*_options.flags(options), "--", self.id])
        return Application(self._connection, parsed(call))

    def exec(
        self,
        command: Sequence[FilePath],
        *,
        input: bytes = b"",
        task: int | None = None,
        stage: str | None = None,
        executor: int | None = None,
        timeout: Seconds | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs a command beside it, with its devices, account and variables, and returns when that has ended."""
        if isinstance(input, str):
            raise TypeError("input must be bytes; call its encode()")
        argv = _options.argv(command)
        call = _native.exec(self._connection, self.id, (stage, task, executor), argv, input)
        try:
            return subprocess.CompletedProcess(argv, *result(call, _options.seconds("timeout", timeout)))
        except TimeoutError:
            raise TimeoutError(f"the timeout has passed, so {argv[0]} was hung up on") from None

    def forward(self, port: str | None = None, *, task: int | None = None, stage: str | None = None) -> Forwarding:
        """Listens on 127.0.0.1 for its first port, or for the one named as "web" or as "8888:web"."""
        return Forwarding(result(_native.forwarder(self._connection, self.id, port, (stage, task, None))))

    def cp(self, path: FilePath, destination: FilePath = ".", *, attempt: int | None = None) -> None:
        """Fetches a file or a folder from its copy of a snapshot."""
        result(_native.download(self._connection, self.id, path, destination, attempt))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Application) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<allot.Application {self.id} {self.name!r}>"


def _with_stderr(app: Application, stderr: str) -> str:
    ending = f"{app.id}: {app.why()}"
    if failures := app.show().get("failures"):
        stderr = failures[0]["stderr"]
    return f"{ending}\nthe end of its stderr:\n{stderr.rstrip()}" if stderr.strip() else ending


def describe_ending(app: Application) -> str:
    """How it has ended, with the end of its stderr or of that of a task that has failed."""
    stderr = ""
    with contextlib.suppress(AllotError):
        stderr = "" if "stages" in app.show() else app.logs(tail=STDERR_LINES_SHOWN).stderr
    return _with_stderr(app, stderr)


async def describe_ending_async(app: Application) -> str:
    """It uses no thread, since a pool may still be at work when Python starts no more."""
    stderr = ""
    with contextlib.suppress(AllotError):
        if "stages" not in app.show():
            output = await open_output(app._connection, app.id, {"tail": STDERR_LINES_SHOWN}, follows=False)
            stderr = "".join([logs.stderr async for logs in output])
    return _with_stderr(app, stderr)
