"""An iterator over one of the native module's streams, for both `for` and `async for`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ._calls import wait, wait_async
from ._native import Call

T = TypeVar("T")


class Stream(Generic[T]):
    """A wait for the next item that is interrupted or cancelled loses nothing."""

    def __init__(self, ask: Callable[[], Call[Any]], convert: Callable[[Any], T | None]) -> None:
        """`ask` gets what comes next, or None at the end. `convert` makes an item of that, or None to leave it out."""
        self._ask = ask
        self._convert = convert
        self._call: Call[Any] | None = None
        self._has_ended = False

    def _pending(self) -> Call[Any]:
        if self._call is None:
            self._call = self._ask()
        return self._call

    def _take(self) -> T | None:
        call, self._call = self._pending(), None
        received = call.take()
        self._has_ended = received is None
        return self._convert(received)

    def __iter__(self) -> Stream[T]:
        return self

    def __next__(self) -> T:
        while not self._has_ended:
            wait(self._pending())
            if (item := self._take()) is not None:
                return item
        raise StopIteration

    def __aiter__(self) -> Stream[T]:
        return self

    async def __anext__(self) -> T:
        while not self._has_ended:
            await wait_async(self._pending())
            if (item := self._take()) is not None:
                return item
        raise StopAsyncIteration
