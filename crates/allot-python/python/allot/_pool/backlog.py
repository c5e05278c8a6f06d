"""The calls that wait for a process. The users' threads add and cancel them, and the pool's thread takes them."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, _base
from typing import Any

# A batch ends with the call that takes it past this size.
BATCH_BYTES = 1 << 20

log = logging.getLogger("allot")


class Call(Future):  # type: ignore[type-arg]
    def __init__(self, backlog: Backlog, function: bytes, arguments: bytes) -> None:
        super().__init__()
        self._backlog = backlog
        self.pickles = (function, arguments)
        self.deaths = 0

    def cancel(self) -> bool:
        is_cancelled = super().cancel()
        if is_cancelled:
            self._backlog.discard(self)
        return is_cancelled

    def make_pending(self) -> None:
        """Future has no way back from running, and a call that waits again must be cancellable again."""
        with self._condition:
            self._state = _base.PENDING

    def succeed(self, value: Any) -> None:
        self._end(self.set_result, value)

    def fail(self, error: BaseException) -> None:
        self._end(self.set_exception, error)

    def _end(self, set_outcome: Callable[[Any], None], outcome: Any) -> None:
        self.pickles = (b"", b"")
        try:
            set_outcome(outcome)
        except BaseException:
            # Future lets a callback's SystemExit through, which would end the pool's thread.
            log.exception("a callback of %r has raised an exception", self)


class Backlog:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        # The garbage collector may cancel the calls of a `map` at any point.
        self.lock = threading.RLock()
        self._calls: OrderedDict[Call, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, call: Call) -> None:
        with self.lock:
            self._calls[call] = None
        self._on_change()

    def discard(self, call: Call) -> None:
        with self.lock:
            if call not in self._calls:
                return
            del self._calls[call]
        # `wait` and `as_completed` learn of a cancellation only from this.
        call.set_running_or_notify_cancel()
        self._on_change()

    def put_back(self, calls: Sequence[Call]) -> None:
        with self.lock:
            for call in reversed(calls):
                call.make_pending()
                self._calls[call] = None
                self._calls.move_to_end(call, last=False)
        self._on_change()

    def take(self, most: int) -> list[Call]:
        """The first ones, which now count as running."""
        taken: list[Call] = []
        size = 0
        with self.lock:
            while self._calls and len(taken) < most and size < BATCH_BYTES:
                call, _ = self._calls.popitem(last=False)
                if call.set_running_or_notify_cancel():
                    taken.append(call)
                    # The calls of a `map` share their function, which is then sent once.
                    function, arguments = call.pickles
                    size += len(arguments) + (0 if function is taken[0].pickles[0] else len(function))
        return taken

    def cancel_all(self) -> None:
        with self.lock:
            calls = list(self._calls)
        for call in calls:
            call.cancel()

    def fail_all(self, error: BaseException) -> None:
        while calls := self.take(len(self)):
            for call in calls:
                call.fail(error)
