"""A process of a pool: its main thread, which runs the calls one after another."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import io
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
import traceback
from types import FunctionType
from typing import Any

from . import namespaces, protocol
from .server import Batch, Server


def die_with_client() -> None:
    """The worker closes our stdin once the client is gone. The kernel then kills us, even in a call that has the GIL."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        sys.exit("the client is gone")


@functools.cache
def pickler_class() -> Any:
    """cloudpickle comes with the first connection."""

    class Pickler(sys.modules["cloudpickle"].Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, type) and value in namespaces.class_keys:
                return namespaces.known_class, (namespaces.class_keys[value],)
            return super().reducer_override(value)

    return Pickler


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    pickler_class()(file).dump(value)
    return file.getvalue()


def has_no_state(function: object) -> bool:
    """Whether one call can leave nothing in it for the next."""
    if not isinstance(function, FunctionType):
        return False
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function))


def describe(error: BaseException) -> bytes:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith("<allot "):
        frames = frames.tb_next
    place = f"in {sys.executable} on {socket.gethostname()}, as {os.environ.get('ALLOT_APP_ID')}:\n"
    text = place + "".join(traceback.format_exception(type(error), error, frames))
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    try:
        pickled = dumps(error)
    except Exception:
        pickled = None
    return pickle.dumps((text, summary, pickled))


class Runner:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._pid = os.getpid()
        # The latest, so that a `map` unpickles a plain function once.
        self._pickled_function = b""
        self._function: Any = None

    def _load(self, pickled: bytes) -> Any:
        try:
            return namespaces.loads(pickled)
        except ModuleNotFoundError as error:
            way_out = "install it there, choose another Python with python=, or send your files with snapshot=True"
            raise ModuleNotFoundError(
                f"{error} for {sys.executable} on the worker; {way_out}", name=error.name
            ) from None

    def _run_unforked(self, function: Any, positional: Any, keywords: Any) -> object:
        """A child that the function forks ends where it leaves the function, so it neither answers nor runs calls."""
        status = 1
        try:
            result = function(*positional, **keywords)
            status = 0
            return result
        except SystemExit as request:
            status = request.code if isinstance(request.code, int) else int(request.code is not None)
            raise
        finally:
            if os.getpid() != self._pid:
                os._exit(status)

    def _call(self, function: bytes, arguments: bytes) -> tuple[int, bytes]:
        try:
            loaded = self._function if function == self._pickled_function else self._load(function)
            self._pickled_function, self._function = (function, loaded) if has_no_state(loaded) else (b"", None)
            positional, keywords = self._load(arguments)
            return protocol.RESULT, dumps(self._run_unforked(loaded, positional, keywords))
        except BaseException as error:
            return protocol.ERROR, describe(error)

    def _hand_back(self, batch: Batch) -> None:
        """From the end, so that the first call without an answer is always the one that runs."""
        with contextlib.suppress(IndexError):
            while True:
                position, _ = batch.unstarted.pop()
                self._server.answer(batch, protocol.frame(protocol.HANDED_BACK, position=position))

    def run(self, batch: Batch) -> None:
        position, call = batch.unstarted.popleft()
        timer = threading.Timer(protocol.HAND_BACK_SECONDS, self._hand_back, [batch])
        if batch.unstarted:
            timer.start()
        while True:
            began = time.perf_counter()
            kind, payload = self._call(*call)
            self._server.answer(batch, protocol.frame(kind, payload, position, time.perf_counter() - began))
            try:
                position, call = batch.unstarted.popleft()
            except IndexError:
                timer.cancel()
                return


def main() -> None:
    die_with_client()
    server = Server()
    runner = Runner(server)
    for batch in iter(server.batches.get, None):
        runner.run(batch)
