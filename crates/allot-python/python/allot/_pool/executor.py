"""The `concurrent.futures.Executor`."""

from __future__ import annotations

import concurrent.futures
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Literal, NamedTuple, TypeVar

from typing_extensions import ParamSpec, Unpack

from .._cluster import Cluster, connect
from .._options import FilePath, ProcessOptions, Seconds, seconds
from .backlog import Call
from .launch import Launch
from .member import Terms
from .pickling import CallPickler
from .pool import Pool

P = ParamSpec("P")
T = TypeVar("T")
# Each process takes two of the client's descriptors, of which a login usually has 1024.
USUAL_MAX_WORKERS = 256


class PickledFunction(NamedTuple):
    """What `map` submits, so that its function is pickled once."""

    pickled: bytes


def pickle_initializer(
    pickler: CallPickler, initializer: Callable[..., object], arguments: tuple[object, ...]
) -> tuple[bytes, bytes]:
    # A nested function is sent by value, so a worker need not have this package.
    def initialize() -> None:
        """What the initializer returns may be a whole model, and is not sent back."""
        initializer(*arguments)

    return pickler.dumps(initialize, is_for_initializer=True), pickler.dumps(((), {}))


class Executor(concurrent.futures.Executor):
    """Runs functions in Python processes on the cluster, which stay warm between calls.

    The pool grows while calls wait and the cluster has room, up to `max_workers` processes. Each runs one call at a
    time, with the resources that `options` ask for. Those are options of `allot run`, such as `gpus`.

    `initializer(*initargs)` runs once in each process. A process exits after `idle_timeout` seconds without a call, or
    with None only when the pool ends. A call whose process dies runs again up to `retries` times. `python` is the
    interpreter on the workers, or a command such as ["uv", "run", "python"]. With `show_output`, what calls print is
    printed here.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        idle_timeout: Seconds | None = 30,
        retries: int = 0,
        python: FilePath | Sequence[FilePath] | None = None,
        show_output: bool = True,
        cluster: Cluster | None = None,
        **options: Unpack[ProcessOptions],
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        idle_seconds = seconds("idle_timeout", idle_timeout)
        if retries < 0 or not idle_seconds >= 0:
            raise ValueError("retries and idle_timeout must not be negative")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._pickler = CallPickler()
        terms = Terms(
            launch=Launch((cluster or connect())._connection, python, options),
            initializer=None
            if initializer is None
            else pickle_initializer(self._pickler, initializer, tuple(initargs)),
            max_workers=max_workers or USUAL_MAX_WORKERS,
            retries=retries,
            idle_seconds=idle_seconds,
            shows_output=show_output,
        )
        self._pool = Pool(terms)
        # Dask and others look for this, as the standard library's executors have it.
        self._max_workers = terms.max_workers
        weakref.finalize(self, self._pool.close)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """The function and its arguments are pickled now, so later changes to them do not reach the call."""
        self._pool.check_open()
        try:
            function = fn.pickled if isinstance(fn, PickledFunction) else self._pickler.dumps(fn)
            call = Call(self._pool.backlog, function, self._pickler.dumps((args, kwargs)))
        except Exception as error:
            failed: Future[T] = Future()
            failed.set_exception(error)
            return failed
        self._pool.add(call)
        return call

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """`chunksize` has no effect, since quick calls are batched anyway."""
        pickled: Any = PickledFunction(self._pickler.dumps(fn))
        return super().map(pickled, *iterables, **options)

    def interrupt(self, future: Future[Any]) -> None:
        """Cancels a call even if it is running, by stopping its process. Its result is then a CancelledError."""
        if isinstance(future, Call):
            self._pool.interrupt(future)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `wait`, it returns once the calls have ended and the processes have given their devices back."""
        self._pool.close()
        if cancel_futures:
            self._pool.backlog.cancel_all()
        if wait:
            self._pool.join()

    def kill(self) -> None:
        """Shuts down now: cancels the calls that wait, and interrupts those that run."""
        self._pool.kill()
        self._pool.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        if isinstance(error, KeyboardInterrupt):
            self.kill()
        else:
            self.shutdown()
        return False
