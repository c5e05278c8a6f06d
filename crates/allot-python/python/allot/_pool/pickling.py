"""Pickling calls, and unpickling what comes back."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
import re
import threading
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from .._errors import RemoteError
from .remote import namespaces
from .versions import CachedFunction, Versions

# A worker has no source for a notebook's cells, or for a script on a disk that it does not share.
FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(?P<file>.+)", line (?P<line>\d+), in .*\n(?!    )', re.MULTILINE)


class Namespace:
    """Is unpickled as the globals that a process has for one of the client's modules."""

    def __init__(self, key: int, initial: dict[str, object]) -> None:
        self._arguments = (key, initial)

    def __reduce__(self) -> tuple[object, ...]:
        return namespaces.namespace, self._arguments


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles functions and classes as `remote.namespaces` loads them."""

    def __init__(self, file: io.BytesIO, versions: Versions, is_for_initializer: bool) -> None:
        super().__init__(file)
        self._versions = versions
        self._is_for_initializer = is_for_initializer
        # Many functions may use one large global, which is looked at once.
        self._seen: dict[tuple[int, str], int | None] = {}

    def _versions_of(self, owner: object, values: dict[str, object]) -> dict[str, int | None]:
        self._versions.keep(owner)
        for name, value in values.items():
            if (id(owner), name) not in self._seen:
                self._seen[id(owner), name] = self._versions.of(owner, name, value, self._is_for_initializer)
        return {name: self._seen[id(owner), name] for name in values}

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            # Unlike cloudpickle's own way, this keeps the name of its file for tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, CachedFunction) and super().reducer_override(value.__wrapped__) is not NotImplemented:
            # It would go by its name, which a process does not have.
            return namespaces.cached_function, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:
            # Before Python 3.12 it has a lock.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        reduced = super().reducer_override(value)
        # Only a function or a class that is sent by value has a state and a function to set that.
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        make, arguments, state, _, _, set_state = reduced
        if isinstance(value, FunctionType):
            code, initial, *rest = arguments
            arguments = (code, Namespace(id(value.__globals__), initial), *rest)
            versions = self._versions_of(value.__globals__, state[1]["__globals__"])
            return make, arguments, ((set_state, state), versions), None, None, namespaces.set_function_state
        assert isinstance(value, type)
        namespaces.classes[id(value)] = value
        own = {name: it for name, it in state[0].items() if not name.startswith("__") and name != "_abc_impl"}
        versions = self._versions_of(value, own)
        return make, arguments, ((set_state, state), versions, id(value)), None, None, namespaces.set_class_state


class CallPickler:
    """Pickles what one pool sends."""

    def __init__(self) -> None:
        self._versions = Versions()
        self._lock = threading.RLock()

    def dumps(self, value: object, *, is_for_initializer: bool = False) -> bytes:
        file = io.BytesIO()
        with self._lock:
            Pickler(file, self._versions, is_for_initializer).dump(value)
        return file.getvalue()


class RemoteTraceback(Exception):
    """The cause of an exception that a call has raised, so that Python prints where that happened."""

    __module__ = "allot"


def add_source(frame: re.Match[str]) -> str:
    line = linecache.getline(frame["file"], int(frame["line"])).strip()
    return f"{frame[0]}    {line}\n" if line else frame[0]


def load_exception(payload: bytes) -> BaseException:
    text, summary, pickled = pickle.loads(payload)
    error: BaseException
    try:
        error = namespaces.loads(pickled)
    except BaseException:
        error = RemoteError(summary)
    error.__cause__ = RemoteTraceback(FRAME_WITHOUT_SOURCE.sub(add_source, text).rstrip())
    return error
