"""The globals and the classes that are sent by value, such as those of a script or a notebook.

cloudpickle would give each function that it loads new globals, and reset a class's attributes whenever it loads that
class, so a call would not see the model that the initializer has loaded. Here the functions of one module share their
globals. The client gives each global and each class attribute a version, and a process takes the client's value only
when that version has changed.
"""

from __future__ import annotations

import functools
import io
import pickle
import weakref
from collections.abc import Callable, Container
from types import FunctionType
from typing import Any, Optional

# By the variable's name. None means that the client's value is always taken.
Versions = dict[str, Optional[int]]
# cloudpickle's function that sets a state, and that state.
Setting = tuple[Callable[[Any, Any], object], tuple[dict[str, Any], dict[str, Any]]]

# In both of these, a key is the identity that the thing has in the client.
_namespaces: dict[int, dict[str, object]] = {}
classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
# Those that a process has been sent, which this keeps alive with their attributes.
class_keys: dict[type, int] = {}
# By the identity of the globals or of the class, and the name.
_versions: dict[tuple[int, str], object] = {}


def namespace(key: int, initial: dict[str, object]) -> dict[str, object]:
    return _namespaces.setdefault(key, initial)


def cached_function(function: FunctionType, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def known_class(key: int) -> type:
    """How a class goes back to the client, whose own must stay as it is."""
    return classes[key]


def _drop_unchanged(owner: object, present: Container[str], values: dict[str, object], versions: Versions) -> None:
    for name, version in versions.items():
        if version is not None and name in present and _versions.get((id(owner), name)) == version:
            del values[name]
        _versions[id(owner), name] = version


def set_function_state(function: FunctionType, arguments: tuple[Setting, Versions]) -> None:
    (set_state, state), versions = arguments
    _drop_unchanged(function.__globals__, function.__globals__, state[1]["__globals__"], versions)
    set_state(function, state)


def set_class_state(cls: type, arguments: tuple[Setting, Versions, int]) -> None:
    (set_state, state), versions, class_keys[cls] = arguments
    _drop_unchanged(cls, vars(cls), state[0], versions)
    set_state(cls, state)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        """The client and its processes know this module by different names."""
        if module in ("allot._pool.remote.namespaces", "allot_pool.namespaces"):
            return globals()[name]
        return super().find_class(module, name)


def loads(pickled: bytes) -> Any:
    return Unpickler(io.BytesIO(pickled)).load()
