"""Decides when a process is to take the client's value of a global or of a class attribute anew."""

from __future__ import annotations

import functools
import hashlib
import itertools
import pickle
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from .._errors import warn

DEFINITIONS = (ModuleType, FunctionType, BuiltinFunctionType, type)
CachedFunction: Any = type(functools.cache(abs))


class Content(cloudpickle.Pickler):  # type: ignore[misc]
    """A digest of a value. Definitions in it count by their identity, since their pickles differ for no good reason."""

    def __init__(self, value: object) -> None:
        digest = hashlib.sha256()
        super().__init__(SimpleNamespace(write=digest.update))
        # They are kept, so that nothing else gets their identities.
        self._definitions: list[object] = []
        self.dump(value)
        self.clear_memo()
        self.digest = digest.digest()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, (FunctionType, type, CachedFunction, functools.cached_property)) and value is not int:
            self._definitions.append(value)
            return int, (id(value),)
        return super().reducer_override(value)


@dataclass
class Variable:
    value: object
    content: Content
    version: int
    is_the_initializers: bool


class Versions:
    """What the initializer uses is replaced only when the client assigns to it, so nothing else can undo its work."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._variables: dict[tuple[int, str], Variable] = {}
        self._owners: dict[int, object] = {}

    def keep(self, owner: object) -> None:
        """Globals and classes are known by their identities, which nothing else must get while the pool lives."""
        self._owners[id(owner)] = owner

    def of(self, owner: object, name: str, value: object, is_for_initializer: bool) -> int | None:
        """None if the processes are to take it in any case."""
        key = (id(owner), name)
        known = self._variables.get(key)
        is_the_initializers = is_for_initializer or (known is not None and known.is_the_initializers)
        if isinstance(value, DEFINITIONS) and not is_the_initializers:
            return None
        try:
            content = Content(value)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"{name} cannot be sent: {error}; make it in the function or the initializer") from error
        if known is not None and known.value is value and is_the_initializers:
            if known.content.digest != content.digest:
                known.content = content
                warn(
                    f"{name} has changed in place, but the pool's initializer uses it, so the calls keep the value "
                    f"that it had; assign a new value to {name}, or pass it as an argument"
                )
        elif known is None or known.value is not value or known.content.digest != content.digest:
            known = Variable(value, content, next(self._numbers), is_the_initializers)
            self._variables[key] = known
        return known.version
