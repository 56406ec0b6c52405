"""Calls on an actor's async methods through a Unix socket, for roles that share a GPU.

A Ray call and its reply take about as long as a burst of updates does on a GPU. Blocks already
pass between such roles in device memory; this carries the few words that go with them. Each end
speaks only to a process of its own user, and the socket has no file to leave behind.
"""

import asyncio
import os
import pickle
import socket
import struct
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

Reply = Callable[[float | None], Any]  # waits for up to that many seconds, or raises TimeoutError
_LENGTH = struct.Struct("!i")  # before each message, as `Connection` frames them
_BUFFER_BYTES = 2**22  # weights come this way too


async def serve(methods: dict[str, Callable[..., Any]]) -> str:
    """Answer calls on the running loop, and give the address."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError), closing(writer):
            _require_own_user(writer.get_extra_info("socket"))
            while True:
                (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                name, arguments = pickle.loads(await reader.readexactly(length))
                try:
                    result = await methods[name](*arguments)
                except Exception as error:
                    result = error
                message = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
                writer.write(_LENGTH.pack(len(message)) + message)

    address = f"\0raydqn-{uuid.uuid4().hex}"
    await asyncio.start_unix_server(answer, address, limit=_BUFFER_BYTES)
    return address


class Hotline:
    """Each call in flight has a connection to itself. A lost peer raises ConnectionError."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._idle: list[Connection] = []

    def call(self, name: str, *arguments: Any) -> Reply:
        connection = None
        with suppress(ConnectionError):  # as with Ray, it is the reply that fails
            line = self._idle.pop() if self._idle else self._connect()
            line.send_bytes(pickle.dumps((name, arguments), pickle.HIGHEST_PROTOCOL))
            connection = line
        return partial(self._reply, connection)

    def _reply(self, connection: Connection | None, seconds: float | None) -> Any:
        if connection is None:
            raise ConnectionError("the peer cannot be reached")
        if not connection.poll(seconds):
            raise TimeoutError
        try:
            result = connection.recv()
        except (EOFError, OSError) as error:
            raise ConnectionError("the peer is gone") from error
        self._idle.append(connection)
        if isinstance(result, Exception):
            raise result
        return result

    def _connect(self) -> Connection:
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(self._address)
            _require_own_user(line)
            return Connection(line.detach())


def _require_own_user(line: socket.socket) -> None:
    peer = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    if struct.unpack("iII", peer)[1] != os.geteuid():
        raise ConnectionRefusedError("the peer belongs to another user")
