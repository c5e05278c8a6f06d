"""Pickling calls, and unpickling what comes back."""

from __future__ import annotations

import hashlib
import io
import linecache
import marshal
import pickle
import re
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .._errors import RemoteError
from .remote import namespaces

# A process always takes the client's, so they need no fingerprint.
DEFINITIONS = (ModuleType, FunctionType, BuiltinFunctionType, type)
# A worker has no source for a notebook's cells, or for a script on a disk that it does not share.
FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(?P<file>.+)", line (?P<line>\d+), in .*\n(?!    )', re.MULTILINE)


class Namespace:
    """Is unpickled as the globals that a process has for one of the client's modules."""

    def __init__(self, key: int, initial: dict[str, object]) -> None:
        self._arguments = (key, initial)

    def __reduce__(self) -> tuple[object, ...]:
        return namespaces.namespace, self._arguments


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles functions as `remote.namespaces` loads them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # By identity, with the value so that its identity is not used again.
        self._fingerprints: dict[int, tuple[object, bytes]] = {}

    def _fingerprint(self, value: object) -> bytes:
        if id(value) not in self._fingerprints:
            self._fingerprints[id(value)] = (value, hashlib.sha256(cloudpickle.dumps(value)).digest())
        return self._fingerprints[id(value)][1]

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            # Unlike cloudpickle's own way, this keeps the name of its file for tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if not isinstance(value, FunctionType) or reduced is NotImplemented:
            return reduced
        make, (code, initial, *rest), state, _, _, set_state = reduced
        variables = state[1]["__globals__"]
        fingerprints = {
            name: self._fingerprint(it) for name, it in variables.items() if not isinstance(it, DEFINITIONS)
        }
        arguments = (code, Namespace(id(value.__globals__), initial), *rest)
        return make, arguments, (set_state, state, fingerprints), None, None, namespaces.set_function_state


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    Pickler(file).dump(value)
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
        error = pickle.loads(pickled)
    except Exception:
        error = RemoteError(summary)
    error.__cause__ = RemoteTraceback(FRAME_WITHOUT_SOURCE.sub(add_source, text).rstrip())
    return error
