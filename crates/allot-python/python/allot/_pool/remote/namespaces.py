"""The global variables of the functions that are sent by value, such as those of a script or a notebook.

cloudpickle would give each function that it loads new globals, so a call would not see the model that the initializer
has loaded. Here the functions of one module share their globals. A variable keeps what the process has made of it
until the client's own value changes.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from types import FunctionType

_namespaces: dict[int, dict[str, object]] = {}
# Of the client's value when it was last taken over, by the namespace's identity and the variable's name.
_fingerprints: dict[tuple[int, str], object] = {}

State = tuple[object, dict[str, object]]


def namespace(key: int, initial: dict[str, object]) -> dict[str, object]:
    return _namespaces.setdefault(key, initial)


def set_function_state(
    function: FunctionType, arguments: tuple[Callable[[FunctionType, State], None], State, dict[str, object]]
) -> None:
    """Wraps cloudpickle's setter. Variables without a fingerprint are always set."""
    set_state, (attributes, slots), fingerprints = arguments
    variables = slots["__globals__"]
    assert isinstance(variables, dict)
    for name, fingerprint in fingerprints.items():
        key = (id(function.__globals__), name)
        if _fingerprints.get(key) == fingerprint:
            del variables[name]
        _fingerprints[key] = fingerprint
    set_state(function, (attributes, slots))


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        """The client knows this module by another name."""
        if module == "allot._pool.remote.namespaces":
            return globals()[name]
        return super().find_class(module, name)


def loads(pickled: bytes) -> object:
    return Unpickler(io.BytesIO(pickled)).load()
