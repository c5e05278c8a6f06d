"""The keywords that describe and select work, and the flags of `allot` that they stand for.

A keyword is its flag with `_` for `-`, and None leaves it out. `allot-options` reads and checks the flags.
"""

from __future__ import annotations

import contextlib
import csv
import datetime
import difflib
import json
import math
import os
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict, Union

from ._errors import BadRequest
from .types import State


class HasId(Protocol):
    @property
    def id(self) -> str: ...


FilePath = Union[str, "os.PathLike[str]"]
# Such as 2, 0.25 or "1/3".
Amount = Union[int, float, Fraction, str]
# Seconds, or text such as "1h 30m".
Duration = Union[float, datetime.timedelta, str]
Seconds = Union[float, datetime.timedelta]
# A moment, how long ago it was, or text such as "2026-01-31" or "12h".
Moment = Union[datetime.date, datetime.timedelta, str]
# An application, its id, the number at the end of that, or its name.
App = Union[HasId, str, int]
Texts = Union[str, Sequence[str]]
Tasks = Union[str, Iterable[int]]
Conf = Mapping[str, Union[str, int, float, bool]]


class ResourceOptions(TypedDict, total=False):
    gpus: Amount | None
    gpu_memory: str | None
    resource: Mapping[str, Amount] | None
    cpus: Amount | None
    memory: str | None
    where: Texts | None
    prefer: Texts | None
    alike: bool
    link: Literal["direct", "switch", "numa"] | None


class SchedulingOptions(TypedDict, total=False):
    name: str | None
    env: Mapping[str, FilePath] | None
    clean_env: bool
    gpu_uuids: bool
    chdir: FilePath | None
    priority: int | None
    preemptible: bool
    on_worker_lost: Literal["wait", "rerun", "fail"] | None
    grace: Duration | None


class WorkOptions(SchedulingOptions, total=False):
    stop_after: int | None
    retry_on: Literal["any-failure", "time-limit"] | None
    after: App | Sequence[App] | None
    after_any: App | Sequence[App] | None
    hold: bool
    signal: str | signal.Signals | None


class CodeOptions(TypedDict, total=False):
    snapshot: bool | FilePath | None
    image: str | None
    mount: Texts | None
    conf: Conf | None


class SubmitOptions(WorkOptions, CodeOptions, total=False):
    """Those of `allot submit`."""


class RerunOptions(WorkOptions, ResourceOptions, total=False):
    """Those of `allot rerun`."""

    retries: int | None
    time_limit: Duration | None
    gang: int | None
    max_running: int | None
    output: FilePath | None


class RunOptions(RerunOptions, CodeOptions, total=False):
    """Those of `allot run`."""

    array: Tasks | None
    each_line: FilePath | Iterable[FilePath] | None
    each_row: FilePath | Iterable[Mapping[str, object]] | None
    pty: bool
    idle_limit: Duration | None
    port: Texts | None
    restart: bool
    health: str | None
    health_timeout: Duration | None


class ProcessOptions(SchedulingOptions, ResourceOptions, CodeOptions, total=False):
    """Those of `allot run` that apply to the processes of an Executor."""

    time_limit: Duration | None


class Selection(TypedDict, total=False):
    mine: bool
    user: str | None
    state: State | Sequence[State] | None
    name: str | None
    since: Moment | None


class OutputFilter(TypedDict, total=False):
    """Those of `allot logs`."""

    task: int | None
    stage: str | None
    executor: int | None
    attempt: int | None
    tail: int | None
    tag: bool


SWITCHES = {"alike", "clean_env", "gpu_uuids", "preemptible", "hold", "pty", "restart", "mine"}
DURATIONS = {"time_limit", "grace", "idle_limit", "health_timeout", "expires"}
MAPPINGS = {"env", "resource"}
SIZES = {"memory", "gpu_memory"}
# The largest that a share such as 1/3 is looked for with, in a float that has too many digits to be meant as it stands.
LARGEST_DENOMINATOR = 10_000


def check_keywords(options: Mapping[str, object], known: type) -> None:
    for keyword in options.keys() - known.__annotations__.keys():
        similar = difflib.get_close_matches(keyword, known.__annotations__, n=1)
        hint = f"did you mean {similar[0]!r}?" if similar else f"there are {', '.join(sorted(known.__annotations__))}"
        raise TypeError(f"there is no option {keyword!r} here; {hint}")


def text(value: Any) -> str:
    if value is None:
        raise TypeError("None was given where text is needed; check for a variable that is not set")
    if isinstance(value, signal.Signals):
        return value.name
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (str, bytes, os.PathLike)):
        word = os.fsdecode(value)
        if "\0" in word:
            raise BadRequest(f"{word[:80]!r} has a NUL character, which no program can be given; remove it")
        return word
    if isinstance(value, datetime.timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(getattr(value, "id", value))


def amount(value: Amount) -> str:
    if isinstance(value, float) and 0 < value < 1 and round(value, 4) != value:
        nearest = Fraction(value).limit_denominator(LARGEST_DENOMINATOR)
        if abs(nearest - Fraction(value)) < 1e-12:
            return str(nearest)
    return text(value)


def duration(value: Duration) -> str:
    if not isinstance(value, (str, datetime.timedelta)):
        if not 0 <= value <= datetime.timedelta.max.days:
            raise BadRequest(f"{value} seconds is no usable length of time; give a positive number, or None")
        value = datetime.timedelta(seconds=float(value))
    return text(value) if value else "0s"


def seconds(keyword: str, value: Seconds | None) -> float:
    """None is for ever."""
    if isinstance(value, str):
        raise TypeError(f"{keyword} is {value!r}; give a number of seconds, or a timedelta")
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return math.inf if value is None else value


def tasks(value: Tasks) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        raise TypeError(f"give the tasks' numbers, as in range({value}) or [{value}], and not one number")
    if isinstance(value, range) and value and value.step > 0:
        return f"{value[0]}-{value[-1]}:{value.step}"
    return ",".join(map(str, value))


def several(value: Any) -> list[Any]:
    is_one = isinstance(value, (str, bytes)) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def pairs(keyword: str, mapping: Mapping[str, Any] | None) -> list[str]:
    if not isinstance(mapping, (Mapping, type(None))):
        raise TypeError(f"{keyword} takes a dict of names and values, not {mapping!r}")
    written = []
    for name, value in (mapping or {}).items():
        if "=" in name or value is None:
            raise BadRequest(f"{keyword} has {name!r}: {value!r}; give a name without =, and a value")
        written.append(f"{name}={amount(value) if keyword == 'resource' else text(value)}")
    return written


def values(keyword: str, value: Any) -> list[str]:
    if keyword in MAPPINGS:
        return pairs(keyword, value)
    if keyword in DURATIONS:
        return [duration(value)]
    if keyword in SIZES and not isinstance(value, str):
        raise TypeError(f'{keyword} needs a unit, as in {keyword}="{value}g"')
    if keyword in {"gpus", "cpus"}:
        return [amount(value)]
    if keyword == "array":
        return [tasks(value)]
    written = [text(one) for one in several(value)]
    if keyword == "state" and not written:
        raise BadRequest("state is empty; name at least one, or leave it out for all")
    return written


def flags(options: Mapping[str, Any]) -> list[str]:
    """Without `conf`, which is no option of the work."""
    written = []
    for keyword, value in options.items():
        flag = "--" + keyword.replace("_", "-")
        if value is None or keyword == "conf":
            continue
        if keyword in SWITCHES or (keyword == "snapshot" and isinstance(value, bool)):
            if value not in (True, False):
                raise TypeError(f"{keyword} is {value!r}; give True or False")
            written += [flag] if value else []
        else:
            written += [f"{flag}={one}" for one in values(keyword, value)]
    return written


def argv(command: Sequence[FilePath]) -> list[str]:
    if isinstance(command, (str, bytes, os.PathLike)):
        raise TypeError(f'no shell is involved, so give a list of words, or ["sh", "-c", {os.fsdecode(command)!r}]')
    words = [text(word) for word in command]
    if not words:
        raise BadRequest("the command is empty; give the program and its arguments")
    return words


def selection_flags(apps: Sequence[App | Iterable[App]], selection: Selection) -> list[str]:
    check_keywords(selection, Selection)
    named = [text(app) for given in apps for app in several(given)]
    if apps and not named:
        raise BadRequest("the list of applications is empty; name at least one, or select with keywords alone")
    return [*flags(selection), "--", *named]


def write_lines(lines: Iterable[FilePath], path: Path) -> None:
    listed = [text(line) for line in lines]
    if not listed:
        raise BadRequest("each_line has no lines, so there is nothing to run; give at least one")
    with path.open("wb") as file:
        for line in listed:
            if not line.strip() or "\n" in line or "\r" in line:
                raise BadRequest(f"each_line has {line[:80]!r}, which is blank or more than a line; use each_row")
            file.write(os.fsencode(line) + b"\n")


def write_rows(rows: Iterable[Mapping[str, object]], path: Path) -> None:
    listed = list(rows)
    if not listed:
        raise BadRequest("each_row has no rows, so there is nothing to run; give at least one")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(listed[0]), quoting=csv.QUOTE_ALL)
        writer.writeheader()
        for number, row in enumerate(listed, 1):
            if row.keys() != listed[0].keys():
                raise BadRequest(f"row {number} of each_row has other keys than the first; give all the same keys")
            writer.writerow(row)


WRITERS: dict[str, Callable[[Any, Path], None]] = {"each_line": write_lines, "each_row": write_rows}


@contextlib.contextmanager
def entries_in_files(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the options with temporary files in place of lists of lines and rows."""
    changed: dict[str, Any] = dict(options)
    with contextlib.ExitStack() as stack:
        for keyword, write in WRITERS.items():
            entries = changed.get(keyword)
            if entries is not None and not isinstance(entries, (str, os.PathLike)):
                changed[keyword] = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="allot-")), keyword)
                write(entries, changed[keyword])
        yield changed


@contextlib.contextmanager
def job_file(job: FilePath | Mapping[str, Any]) -> Iterator[str]:
    """Gives the path of the job, which for a dict is that of a temporary file."""
    if not isinstance(job, Mapping):
        yield os.fspath(job)
        return
    with contextlib.ExitStack() as stack:
        content = dict(job)
        if "stage" in job:
            content["stage"] = [stack.enter_context(entries_in_files(stage)) for stage in job["stage"]]
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="allot-")), "job.json")
        path.write_text(
            json.dumps(content, default=lambda value: tasks(value) if isinstance(value, range) else text(value))
        )
        try:
            yield str(path)
        except BadRequest as error:
            raise BadRequest(str(error).replace(str(path), "the job")) from None
