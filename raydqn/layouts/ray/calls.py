"""The calls that a role makes on its replay shard for each frame.

A Ray call costs each side about a millisecond of CPU, which is as long as a small burst. Roles on
one GPU send each other only headers, so they make the same calls over a Unix socket, a *line*. One
long Ray call serves each line, and its failure says why the line broke.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, NoReturn, Protocol

import ray
from ray.exceptions import GetTimeoutError

_BROKEN = (EOFError, OSError)


class Reply(Protocol):
    def __call__(self, timeout: float | None = None) -> Any:
        """Wait as `ray.get` does. A caller takes its replies in the order of its calls."""


def caller(actor: Any, method: str, by_line: bool) -> Callable[..., Reply]:
    """A line cannot carry references to Ray's objects."""
    if by_line:
        return _Line(actor, method).call
    remote = getattr(actor, method).remote
    return lambda *arguments: partial(ray.get, remote(*arguments))


class _Line:
    def __init__(self, actor: Any, method: str) -> None:
        self._address, self._key = f"\0raydqn-{secrets.token_hex(16)}", secrets.token_bytes(32)
        self._listening = actor.listen.remote(self._address, self._key)
        self._serving = actor.serve.remote(self._listening, method)

    @cached_property
    def _connection(self) -> Connection:
        return Client(ray.get(self._listening), authkey=self._key)

    def call(self, *arguments: object) -> Reply:
        with suppress(*_BROKEN):  # its reply says why
            self._connection.send(arguments)
        return self._receive

    def _receive(self, timeout: float | None = None) -> Any:
        try:
            if self._connection.poll(timeout):
                return self._connection.recv()
        except _BROKEN:
            self._raise_cause(timeout)
        raise GetTimeoutError

    def _raise_cause(self, timeout: float | None) -> NoReturn:
        ray.get(self._serving, timeout=timeout)
        raise AssertionError("only its caller may hang up on a line")


class LineServer:
    """The base of an async actor whose methods can also be called by line."""

    def __init__(self) -> None:
        self._listeners: dict[str, Listener] = {}

    def listen(self, address: str, key: bytes) -> str:
        """The address is abstract, so it leaves no file. Only who knows `key` can connect."""
        self._listeners[address] = Listener(address, authkey=key)
        return address

    async def serve(self, address: str, method: str) -> None:
        """Answer one caller, until it hangs up or `method` raises."""
        with self._listeners.pop(address) as listener:
            connection = await asyncio.to_thread(listener.accept)
        with connection:
            await _answer(connection, getattr(self, method))


async def _answer(connection: Connection, method: Callable[..., Awaitable[Any]]) -> None:
    """Calls run side by side, as Ray's do."""
    loop = asyncio.get_running_loop()
    calls: asyncio.Queue[asyncio.Future[Any] | None] = asyncio.Queue()

    def take_call() -> None:
        try:
            calls.put_nowait(asyncio.ensure_future(method(*connection.recv())))
        except _BROKEN:
            loop.remove_reader(connection.fileno())
            calls.put_nowait(None)

    loop.add_reader(connection.fileno(), take_call)
    try:
        while call := await calls.get():
            reply = await call
            with suppress(*_BROKEN):
                connection.send(reply)
    finally:
        loop.remove_reader(connection.fileno())
