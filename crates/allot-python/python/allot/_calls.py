"""Waiting for a call of the native module, in a thread or in an event loop."""

from __future__ import annotations

import asyncio
import itertools
import json
import logging
import math
import select
import time
from typing import Any, ClassVar, TypeVar

from ._native import Call, Waker, take_log_lines

T = TypeVar("T")
# During a wait, what the native module has to say is logged this often.
LOG_SECONDS = 1

log = logging.getLogger("allot")


def log_lines() -> None:
    for level, line in take_log_lines():
        getattr(log, level)("%s", line)


def wait(call: Call[Any], timeout: float | None = None) -> None:
    """Leaves the call running if it raises TimeoutError or is interrupted."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    waker, poll = Waker(), select.poll()
    poll.register(waker, select.POLLIN)
    call.notify(waker, 0)
    while True:
        left = max(0, deadline - time.monotonic())
        is_done = poll.poll(1000 * min(left, LOG_SECONDS))
        log_lines()
        if is_done:
            return
        if left == 0:
            raise TimeoutError


def result(call: Call[T], timeout: float | None = None) -> T:
    """Whatever ends the wait cancels the call."""
    try:
        wait(call, timeout)
        return call.take()
    finally:
        call.cancel()


def parsed(call: Call[str]) -> Any:
    return json.loads(result(call))


class Waiters:
    """All the waits of one event loop share a descriptor, which it watches for as long as there are any."""

    _of_loops: ClassVar[dict[asyncio.AbstractEventLoop, Waiters]] = {}

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waker = Waker()
        self._tokens = itertools.count()
        self._events: dict[int, asyncio.Event] = {}
        loop.add_reader(self._waker.fileno(), self._wake)
        self._timer = loop.call_later(LOG_SECONDS, self._log)

    @classmethod
    def of_running_loop(cls) -> Waiters:
        loop = asyncio.get_running_loop()
        if loop not in cls._of_loops:
            cls._of_loops[loop] = cls(loop)
        return cls._of_loops[loop]

    def _log(self) -> None:
        log_lines()
        self._timer = self._loop.call_later(LOG_SECONDS, self._log)

    def _wake(self) -> None:
        log_lines()
        for token in self._waker.take():
            if token in self._events:
                self._events[token].set()

    async def wait(self, call: Call[Any]) -> None:
        token = next(self._tokens)
        done = self._events[token] = asyncio.Event()
        try:
            call.notify(self._waker, token)
            await done.wait()
        finally:
            del self._events[token]
            if not self._events:
                del self._of_loops[self._loop]
                self._timer.cancel()
                self._loop.remove_reader(self._waker.fileno())


async def wait_async(call: Call[Any]) -> None:
    """Leaves the call running if the wait is cancelled."""
    await Waiters.of_running_loop().wait(call)


async def awaited(call: Call[T]) -> T:
    """Whatever ends the wait cancels the call."""
    try:
        await wait_async(call)
        return call.take()
    finally:
        call.cancel()
