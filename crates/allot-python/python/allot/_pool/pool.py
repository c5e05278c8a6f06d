"""The thread of an Executor: it keeps as many processes as there are calls for, and gives the calls out."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from .._errors import AllotError, BrokenPool, Unreachable
from .backlog import Backlog, Call
from .member import Member, Terms
from .remote.protocol import HAND_BACK_SECONDS

# This many processes may be starting at once, or as many as have started.
FIRST_STEP = 4
# The pool is broken when it has no process, and this many have failed to start in a row.
MOST_FAILED_STARTS = 3
# A pool that has some processes waits this long after a failed start.
GROWTH_PAUSE_SECONDS = 10
# While calls wait, a process without one is replaced once it has been out of reach for this long.
CUT_OFF_SECONDS = 30

log = logging.getLogger("allot")
_pools: set[Pool] = set()
os.register_at_fork(after_in_child=_pools.clear)


class Pool:
    """The public methods are for the users' threads. All else runs on the pool's own."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.backlog = Backlog(self._wake)
        self._members: dict[Member, asyncio.Task[None]] = {}
        self._is_awake = False
        self._is_closed = False
        self._failure: BrokenPool | None = None
        self._failed_starts = 0
        self._grows_after = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._pid = os.getpid()
        self._has_ended = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="allot-pool", daemon=True)
        _pools.add(self)
        self._thread.start()

    @property
    def master(self) -> str:
        return self._terms.launch.connection.master

    def add(self, call: Call) -> None:
        with self.backlog.lock:
            self.check_open()
            self.backlog.add(call)

    def check_open(self) -> None:
        if self._failure is not None:
            raise BrokenPool(str(self._failure)) from self._failure.__cause__
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._pid != os.getpid():
            raise RuntimeError("an Executor cannot be used after a fork; make another in this process")

    def close(self) -> None:
        """It ends once its calls have."""
        with self.backlog.lock:
            self._is_closed = True
        self._wake()

    def kill(self) -> None:
        """It ends now."""
        self.close()
        self.backlog.cancel_all()
        self._soon(lambda: self._abort_all(CancelledError("the Executor was killed")))

    def interrupt(self, call: Call) -> None:
        self._soon(lambda: self._interrupt(call))

    def join(self) -> None:
        """Ctrl-C kills it, so that no process is left behind."""
        if threading.current_thread() is self._thread or self._pid != os.getpid():
            return
        try:
            self._has_ended.wait()
        except KeyboardInterrupt:
            self.kill()
            self._has_ended.wait()
            raise

    def _soon(self, callback: Callable[[], None]) -> None:
        if self._pid == os.getpid():
            with contextlib.suppress(RuntimeError):  # The pool has ended.
                self._loop.call_soon_threadsafe(callback)

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._soon(self._reconcile)

    def _run(self) -> None:
        self._loop.set_exception_handler(self._on_own_fault)
        try:
            self._loop.run_forever()
        finally:
            self._loop.close()
            _pools.discard(self)
            self._has_ended.set()

    def _on_own_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Nobody must wait for a call for ever."""
        loop.default_exception_handler(context)
        self._break(context["message"], context.get("exception"))

    def _reconcile(self) -> None:
        self._is_awake = False
        began = time.monotonic()
        for member in self._members:
            if (error := member.initializer_error) is not None and not member.is_stopping:
                self._break(f"the initializer has raised {error!r}", error)
        self._give_out_calls()
        self._stop_unneeded()
        self._start_needed()
        self._set_timer(began)
        if self._is_closed and not self.backlog and not self._members:
            self._loop.stop()

    def _active(self) -> list[Member]:
        return [member for member in self._members if not member.is_stopping]

    def _give_out_calls(self) -> None:
        """The oldest processes come first, so that the others stay idle when there is little to do."""
        active = self._active()
        for member in active:
            if member.is_initialized:
                self._failed_starts = 0
            if member.is_idle and not member.is_due_to_retire:
                member.take_calls(math.ceil(len(self.backlog) / len(active)))

    def _idle_seconds(self, member: Member) -> float:
        is_in_the_way = member.is_cut_off and len(self.backlog) > 0
        return min(self._terms.idle_seconds, CUT_OFF_SECONDS if is_in_the_way else math.inf)

    def _stop_unneeded(self) -> None:
        now, active = time.monotonic(), self._active()
        # A busy process may yet hand calls back.
        is_done = self._is_closed and not self.backlog and all(len(member.calls) <= 1 for member in active)
        for member in active:
            if member.is_busy:
                continue
            if self.backlog and not member.is_cut_off and not member.is_due_to_retire:
                member.idle_since = None
                continue
            member.idle_since = member.idle_since or now
            has_idled = now >= member.idle_since + self._idle_seconds(member)
            if is_done or has_idled or member.is_queued or member.is_due_to_retire:
                member.stop()

    def _start_needed(self) -> None:
        active = self._active()
        # Nothing more is asked for while the cluster has no room, so the pool does not fill the queue.
        if any(member.is_queued for member in active) or time.monotonic() < self._grows_after:
            return
        started = sum(member.has_started for member in active)
        count = min(
            len(self.backlog) - sum(member.will_soon_take_calls for member in active),
            max(FIRST_STEP, started) - (len(active) - started),
            self._terms.max_workers - len(self._members),
        )
        for _ in range(count):
            member = Member(self._terms, self.backlog, self._wake)
            self._members[member] = self._loop.create_task(self._run_member(member))

    def _set_timer(self, now: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        moments = [self._grows_after]
        for member in self._active():
            if member.idle_since is not None:
                moments.append(member.idle_since + self._idle_seconds(member))
            if not member.has_started:
                moments.append(member.expected_by)
        due = min((moment for moment in moments if now < moment < math.inf), default=None)
        self._timer = None if due is None else self._loop.call_later(due - now, self._wake)

    async def _run_member(self, member: Member) -> None:
        try:
            await member.run()
        except BrokenPool as error:
            self._break(str(error), None)
        except AllotError as error:
            if member.is_busy:
                self._break(str(error), error)
            else:
                member.stop()
                self._note_failed_start(error)
        except Exception as error:
            self._break(f"the pool's thread has raised {error!r}", error)
        finally:
            del self._members[member]
            self._wake()

    def _note_failed_start(self, error: AllotError) -> None:
        """One bad worker, or a master that is away, does not end the pool."""
        if isinstance(error, Unreachable) or any(member.has_started for member in self._active()):
            log.warning("%s", error)
            self._grows_after = time.monotonic() + GROWTH_PAUSE_SECONDS
            return
        self._failed_starts += 1
        if self._failed_starts >= MOST_FAILED_STARTS and not self._active():
            self._break(str(error), None)
        elif self._failed_starts >= MOST_FAILED_STARTS:
            # Those that are still starting decide.
            self._grows_after = time.monotonic() + GROWTH_PAUSE_SECONDS

    def _break(self, reason: str, cause: BaseException | None) -> None:
        with self.backlog.lock:
            if self._failure is None:
                self._failure = BrokenPool(reason)
                self._failure.__cause__ = cause
            self._is_closed = True
        self._abort_all(self._failure)

    def _abort_all(self, error: BaseException) -> None:
        for member in self._members:
            member.abort(lambda _: error)
        self.backlog.fail_all(error)
        self._wake()

    def _interrupt(self, call: Call) -> None:
        if call.cancel():
            return
        for member in self._members:
            if member.calls == [call]:
                member.abort(lambda _: CancelledError("the call was interrupted"))
            elif call in member.calls:
                # The others of its batch are about to end or to be handed back.
                self._loop.call_later(HAND_BACK_SECONDS, self._interrupt, call)


def kill_pools_of(master: str) -> None:
    pools = [pool for pool in list(_pools) if pool.master == master]
    for pool in pools:
        pool.kill()
    for pool in pools:
        pool.join()


@atexit.register
def _finish_pools() -> None:
    """As with the standard library's executors, a program ends once its calls have, unless Ctrl-C has ended it."""
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for pool in list(_pools):
        if is_interrupted:
            pool.kill()
        pool.close()
    for pool in list(_pools):
        pool.join()
