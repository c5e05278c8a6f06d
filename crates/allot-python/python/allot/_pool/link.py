"""The client's end of the connection to one process, which is made again for as long as that process lives."""

from __future__ import annotations

import asyncio
import hmac
import logging
import os
import pickle
import socket
from collections.abc import Callable

from .. import _native
from .._calls import awaited
from .._errors import AllotError, Denied
from .backlog import Backlog, Call
from .launch import Launch
from .pickling import load_exception
from .remote import namespaces, protocol

# Quick calls are sent in batches that take about this long, so that they do not each wait for the network.
BATCH_SECONDS = 0.04
MOST_CALLS_IN_BATCH = 1024
# A batch is at most this many times as large as the one before.
GROWTH = 8
RECONNECT_SECONDS = 0.1

log = logging.getLogger("allot")


class Link:
    def __init__(
        self, launch: Launch, app_id: str, attempt: int, backlog: Backlog, on_change: Callable[[], None]
    ) -> None:
        self._launch = launch
        self._app_id = app_id
        self._attempt = attempt
        self._backlog = backlog
        self._on_change = on_change
        self._writer: asyncio.StreamWriter | None = None
        self._is_abandoned = False
        self._batch_number = -1
        self._batch: list[tuple[bytes, bytes]] = []
        self._seconds = 0.0
        self._calls_run = 0
        # The calls of the batch that have no answer yet, by their positions.
        self.unanswered: dict[int, Call] = {}
        self.batch_size = 1
        self.has_connected = False
        # Whether there is a connection, or one whose end is yet to be known.
        self.may_bring_more = False
        # Whether all that the process has sent has arrived. Only the first unanswered call can then have started.
        self.is_closed_in_order = False

    @property
    def is_connected(self) -> bool:
        return self._writer is not None

    def send_batch(self, calls: list[Call]) -> None:
        self._batch_number += 1
        self._batch = [call.pickles for call in calls]
        self._seconds = self._calls_run = 0
        self.unanswered = dict(enumerate(calls))
        self._write_batch()

    def abandon(self) -> None:
        """Forgets the batch and hangs up for good."""
        self.unanswered, self._is_abandoned = {}, True
        if self._writer is not None:
            self._writer.transport.abort()
            self._writer = None

    def ask_to_exit(self) -> None:
        if self._writer is not None:
            self._writer.write(protocol.frame(protocol.EXIT))

    def _write_batch(self) -> None:
        if self._writer is not None and self.unanswered:
            received = len(self._batch) - len(self.unanswered)
            self._writer.write(
                protocol.frame(protocol.BATCH, pickle.dumps((self._batch_number, received, self._batch)))
            )

    async def run(self, has_ended: Callable[[], bool]) -> None:
        """Returns once the process has ended and its connection is closed, or it has been abandoned."""
        while not self._is_abandoned and not has_ended():
            try:
                await self._connect_once()
            except Denied:
                raise
            except AllotError as error:
                log.debug("cannot reach %s: %s", self._app_id, error)
            if not has_ended():
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _connect_once(self) -> None:
        descriptor, tunnel = _native.tunnel(self._launch.connection, self._app_id, protocol.PORT_NAME)
        reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=descriptor))
        try:
            if await self._authenticate(reader, writer) and not self._is_abandoned:
                self.may_bring_more = True
                await self._converse(reader, writer)
        except (OSError, asyncio.IncompleteReadError):
            pass
        finally:
            self._writer = None
            writer.transport.abort()
            self._on_change()
        is_complete = await awaited(tunnel)
        if self.may_bring_more:
            self.is_closed_in_order, self.may_bring_more = is_complete, False

    async def _authenticate(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        ours = os.urandom(protocol.CHALLENGE_BYTES)
        writer.write(ours)
        challenges = ours + await reader.readexactly(protocol.CHALLENGE_BYTES)
        expected = protocol.proof(self._launch.key, "process", self._app_id, self._attempt, challenges)
        if not hmac.compare_digest(await reader.readexactly(protocol.PROOF_BYTES), expected):
            return False
        writer.write(protocol.proof(self._launch.key, "client", self._app_id, self._attempt, challenges))
        return True

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(self._launch.setup)
        self._writer, self.has_connected, self.is_closed_in_order = writer, True, False
        self._write_batch()
        self._on_change()
        while True:
            kind, position, seconds, length = protocol.HEADER.unpack(await reader.readexactly(protocol.HEADER.size))
            payload = await reader.readexactly(length)
            if self._is_abandoned:
                return
            self._take_answer(self.unanswered.pop(position), kind, payload)
            self._seconds += seconds
            self._calls_run += kind != protocol.HANDED_BACK
            if not self.unanswered:
                self._end_batch()

    def _take_answer(self, call: Call, kind: int, payload: bytes) -> None:
        if kind == protocol.HANDED_BACK:
            self._backlog.put_back([call])
        elif kind == protocol.ERROR:
            call.fail(load_exception(payload))
        else:
            try:
                value = namespaces.loads(payload)
            except BaseException as error:
                call.fail(error)
            else:
                call.succeed(value)

    def _end_batch(self) -> None:
        fitting = int(self._calls_run * BATCH_SECONDS / max(self._seconds, 1e-6))
        self.batch_size = max(1, min(fitting, GROWTH * self._calls_run, MOST_CALLS_IN_BATCH))
        self._batch = []
        self._on_change()
