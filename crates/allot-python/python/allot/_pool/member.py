"""One application of a pool, from its submission to its end. Each of its attempts is a new process."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._application import Application, describe_ending_async, open_output
from .._calls import awaited
from .._errors import AllotError, BrokenPool, ProcessDied
from ..types import ApplicationInfo
from .backlog import Backlog, Call
from .launch import Launch
from .link import Link

# How long an ended process's last answers and output are waited for, and a process that was asked to exit.
LAST_WORDS_SECONDS = 5
# How long the master's answer to a kill is waited for, and then the process. Without its client, that ends by itself.
KILL_ANSWER_SECONDS = 5
KILL_SECONDS = 30
# A process that takes longer to start may be on a worker that is lost.
USUAL_START_SECONDS = 30

log = logging.getLogger("allot")


@dataclass(frozen=True)
class Terms:
    """What an Executor was made with."""

    launch: Launch
    # The pickled function and arguments.
    initializer: tuple[bytes, bytes] | None
    max_workers: int
    retries: int
    idle_seconds: float
    shows_output: bool


class FailedStart(AllotError):
    """The process has ended before it could take a call."""


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Member:
    """Lives on the pool's event loop."""

    def __init__(self, terms: Terms, backlog: Backlog, on_change: Callable[[], None]) -> None:
        self._terms = terms
        self._connection = terms.launch.connection
        self._backlog = backlog
        self._on_change = on_change
        self._info: ApplicationInfo | None = None
        self._has_changed = asyncio.Event()
        self._is_asked_to_stop = asyncio.Event()
        self._link: Link | None = None
        self._initializing: Call | None = None
        # A process gets no call after half its time limit, unless it has only just got ready.
        self._half_time = self._retires_at = math.inf
        self._output: asyncio.Task[None] | None = None
        self.idle_since: float | None = None
        # By when it is expected to have started.
        self.expected_by = time.monotonic() + USUAL_START_SECONDS

    @property
    def is_stopping(self) -> bool:
        return self._is_asked_to_stop.is_set()

    @property
    def is_queued(self) -> bool:
        return self._info is not None and self._info["state"] == "waiting"

    @property
    def has_started(self) -> bool:
        return self._link is not None and self._link.has_connected

    @property
    def is_initialized(self) -> bool:
        initializing = self._initializing
        return self.has_started and (initializing is None or (initializing.done() and not initializing.exception()))

    @property
    def initializer_error(self) -> BaseException | None:
        return self._initializing.exception() if self._initializing and self._initializing.done() else None

    @property
    def calls(self) -> list[Call]:
        return list(self._link.unanswered.values()) if self._link and self.is_initialized else []

    @property
    def is_busy(self) -> bool:
        return self._link is not None and self.is_initialized and bool(self._link.unanswered)

    @property
    def is_idle(self) -> bool:
        return self._link is not None and self._link.is_connected and self.is_initialized and not self._link.unanswered

    @property
    def is_cut_off(self) -> bool:
        """As when its worker is lost, or the master is away."""
        return self._link is not None and self._link.has_connected and not self._link.is_connected

    @property
    def will_soon_take_calls(self) -> bool:
        if self.has_started:
            return not self.is_busy and not self.is_cut_off
        return time.monotonic() < self.expected_by

    @property
    def is_due_to_retire(self) -> bool:
        return time.monotonic() > self._retires_at

    def take_calls(self, most: int) -> None:
        assert self._link is not None
        self._retires_at = self._half_time
        if calls := self._backlog.take(min(most, self._link.batch_size)):
            self.idle_since = None
            self._link.send_batch(calls)

    def stop(self) -> None:
        self._is_asked_to_stop.set()

    def abort(self, error_for: Callable[[Call], BaseException | None]) -> None:
        """Stops it in the middle of a batch. Each call fails with its error, or without one waits again."""
        calls = self.calls
        if self._link is not None:
            self._link.abandon()
        self.stop()
        again = []
        for call in calls:
            if (error := error_for(call)) is not None:
                call.fail(error)
            else:
                again.append(call)
        self._backlog.put_back(again)

    async def run(self) -> None:
        """Raises BrokenPool if the pool cannot go on, and another AllotError if only this process did not start."""
        self._info = json.loads(await awaited(self._terms.launch.work.submit(self._connection)))
        self._on_change()
        tasks: list[asyncio.Task[object]] = [
            asyncio.create_task(self._serve()),
            asyncio.create_task(self._watch()),
            asyncio.create_task(self._is_asked_to_stop.wait()),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not self.is_stopping:
                done.pop().result()
        finally:
            self.stop()
            await self._end()
            await cancel(tasks)

    @property
    def _app(self) -> ApplicationInfo:
        assert self._info is not None
        return self._info

    def _has_ended(self) -> bool:
        return self._app["exit_code"] is not None

    async def _watch(self) -> None:
        """Ends only with an error."""
        states = _native.StateStream(self._connection, self._app["id"])
        while shown := await awaited(states.next()):
            self._info = json.loads(shown)
            self._has_changed.set()
            self._has_changed = asyncio.Event()
            self._on_change()
        await asyncio.Future()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._has_changed.wait()

    def _live_executor(self) -> int | None:
        latest = self._app["executors"][-1:]
        if not latest or self._has_ended() or latest[0]["state"] == "ended" or latest[0]["cause"] == "superseded":
            return None
        return latest[0]["index"]

    async def _serve(self) -> None:
        while not self.is_stopping:
            await self._until(lambda: self._has_ended() or self._live_executor() is not None)
            if (index := self._live_executor()) is not None:
                await self._serve_attempt(index)
            if self._has_ended():
                return await self._account_for_death()
            # Allot itself starts it again, as after a preemption. That goes for its calls too.
            self._backlog.put_back(self.calls)
            self._link = self.idle_since = None

    async def _serve_attempt(self, index: int) -> None:
        """Returns once that executor's process is gone."""
        app_id, limit_ms = self._app["id"], self._app["time_limit_ms"]
        self.expected_by = time.monotonic() + USUAL_START_SECONDS
        link = self._link = Link(
            self._terms.launch, app_id, self._app["attempts"][-1]["number"], self._backlog, self._on_link_change
        )
        self._half_time = time.monotonic() + limit_ms / 1000 / 2 if limit_ms else math.inf
        self._retires_at = math.inf
        if self._terms.initializer is not None:
            self._initializing = Call(self._backlog, *self._terms.initializer)
            link.send_batch([self._initializing])

        def is_gone() -> bool:
            return self._live_executor() != index

        heartbeat = _native.keep_input_open(self._connection, app_id, index)
        talking, ending = asyncio.create_task(link.run(is_gone)), asyncio.create_task(self._until(is_gone))
        try:
            await asyncio.wait([talking, ending], return_when=asyncio.FIRST_COMPLETED)
            if link.may_bring_more:
                await asyncio.wait([talking], timeout=LAST_WORDS_SECONDS)
            if talking.done():
                talking.result()
        finally:
            heartbeat.cancel()
            await cancel([talking, ending])

    def _on_link_change(self) -> None:
        if self._output is None and self._terms.shows_output and self.has_started:
            self._output = asyncio.create_task(self._show_output())
        self._on_change()

    async def _show_output(self) -> None:
        try:
            async for logs in await open_output(self._connection, self._app["id"], {}, follows=True):
                for text, file in [(logs.stdout, sys.stdout), (logs.stderr, sys.stderr)]:
                    if text:
                        print(text, end="", file=file, flush=True)
        except (AllotError, OSError, ValueError) as error:
            log.info("the output of %s is no longer shown: %s", self._app["id"], error)

    async def _account_for_death(self) -> None:
        if self.is_stopping:
            return
        if self.is_initialized and not self.is_busy:
            return
        ending = await describe_ending_async(Application(self._connection, self._app))
        if self._app["state"] == "killed":
            raise BrokenPool(f"one of the pool's processes was killed: {ending}")
        if not self.is_initialized:
            raise FailedStart(f"a process of the pool did not start: {ending}")
        assert self._link is not None
        calls = self.calls
        may_have_run = set(calls[:1] if self._link.is_closed_in_order else calls)

        def error_for(call: Call) -> ProcessDied | None:
            call.deaths += call in may_have_run
            return ProcessDied(f"the call's process has ended: {ending}") if call.deaths > self._terms.retries else None

        self.abort(error_for)

    async def _end(self) -> None:
        """Ends the application, and waits until its devices are free."""
        with contextlib.suppress(asyncio.TimeoutError):
            if self.is_idle and self._link is not None:
                self._link.ask_to_exit()
                await asyncio.wait_for(self._until(self._has_ended), LAST_WORDS_SECONDS)
        try:
            if not self._has_ended():
                kill = _native.change(
                    self._connection, [self._app["id"]], "the pool has no more use for it", "kill", []
                )
                await asyncio.wait_for(awaited(kill), KILL_ANSWER_SECONDS)
                await asyncio.wait_for(awaited(_native.wait(self._connection, self._app["id"])), KILL_SECONDS)
        except (AllotError, asyncio.TimeoutError) as error:
            log.warning(
                "%s may still be running: %s", self._app["id"], str(error) or "its end was not confirmed in time"
            )
        if self._output is not None:
            await asyncio.wait([self._output], timeout=LAST_WORDS_SECONDS)
            await cancel([self._output])
