"""A process's end of the connection. Its threads read from the client, and pass batches to the main thread."""

from __future__ import annotations

import contextlib
import hmac
import io
import os
import pickle
import queue
import socket
import threading
from collections import deque

from . import protocol, surroundings

HANDSHAKE_SECONDS = 30


class Batch:
    def __init__(self, number: int, calls: list[tuple[bytes, bytes]]) -> None:
        self.number = number
        self.unstarted = deque(enumerate(calls))
        self.answers: list[bytes] = []


class Server:
    def __init__(self) -> None:
        self._key = os.environ.pop(protocol.KEY_VARIABLE)
        self._app_id, self._attempt = os.environ["ALLOT_APP_ID"], int(os.environ["ALLOT_ATTEMPT"])
        port = int(os.environ[f"ALLOT_PORT_{protocol.PORT_NAME.upper()}"])
        self._listener = socket.create_server(("127.0.0.1", port))
        # Guards what follows, and keeps frames whole.
        self._lock = threading.Lock()
        self._is_set_up = False
        self._batch = Batch(-1, [])
        # Where the answers go. It is set by the first batch on a connection, once that has what it had missed.
        self._connection: socket.socket | None = None
        # None asks the process to exit.
        self.batches: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        threading.Thread(target=self._accept, daemon=True).start()

    def answer(self, batch: Batch, frame: bytes) -> None:
        with self._lock:
            batch.answers.append(frame)
            self._send(frame)

    def _send(self, data: bytes) -> None:
        if self._connection is not None:
            with contextlib.suppress(OSError):  # The client asks again.
                self._connection.sendall(data)

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(OSError, RuntimeError):  # Strangers may use up descriptors or threads.
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as reader, contextlib.suppress(OSError, EOFError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._authenticate(connection, reader):
                self._read_frames(connection, reader)

    def _authenticate(self, connection: socket.socket, reader: io.BufferedReader) -> bool:
        connection.settimeout(HANDSHAKE_SECONDS)
        theirs, ours = read_exactly(reader, protocol.CHALLENGE_BYTES), os.urandom(protocol.CHALLENGE_BYTES)
        connection.sendall(ours + protocol.proof(self._key, "process", self._app_id, self._attempt, theirs + ours))
        expected = protocol.proof(self._key, "client", self._app_id, self._attempt, theirs + ours)
        is_client = hmac.compare_digest(read_exactly(reader, protocol.PROOF_BYTES), expected)
        connection.settimeout(None)
        return is_client

    def _read_frames(self, connection: socket.socket, reader: io.BufferedReader) -> None:
        if (earlier := self._connection) is not None:
            # The main thread may be stuck in sending there, with the lock.
            with contextlib.suppress(OSError):
                earlier.shutdown(socket.SHUT_RDWR)
        while True:
            kind, _, _, length = protocol.HEADER.unpack(read_exactly(reader, protocol.HEADER.size))
            payload = read_exactly(reader, length)
            with self._lock:
                if kind == protocol.SETUP and not self._is_set_up:
                    surroundings.set_up(**pickle.loads(payload))
                    self._is_set_up = True
                elif kind == protocol.BATCH:
                    self._take_batch(connection, *pickle.loads(payload))
                elif kind == protocol.EXIT:
                    self.batches.put(None)

    def _take_batch(
        self, connection: socket.socket, number: int, received: int, calls: list[tuple[bytes, bytes]]
    ) -> None:
        self._connection = connection
        if number == self._batch.number:
            self._send(b"".join(self._batch.answers[received:]))
        elif number > self._batch.number:
            self._batch = Batch(number, calls)
            self.batches.put(self._batch)


def read_exactly(reader: io.BufferedReader, length: int) -> bytes:
    data = reader.read(length)
    if len(data) < length:
        raise EOFError
    return data
