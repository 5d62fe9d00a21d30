"""Accepts connections, and answers those for which there is no descriptor.

The event loop's own server would reset them, and nobody would learn why.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from ...proxy.replies import HttpError
from ...targets.failures import NO_DESCRIPTORS, OUT_OF_DESCRIPTORS

BACKLOG = 1024
HEARING_S = 0.1
"""How long a client that is turned away may take to send its request, which is thrown away."""
READ_BYTES = 1 << 18


class Listener:
    def __init__(
        self, sockets: list[socket.socket], protocol: Callable[[], asyncio.Protocol]
    ) -> None:
        self.sockets, self._protocol = sockets, protocol
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        for listening in sockets:
            self._tasks.add(asyncio.create_task(self._accept(listening)))

    @classmethod
    async def bind(
        cls, protocol: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> "Listener":
        """On every address that the host has. Raises OSError."""
        loop = asyncio.get_running_loop()
        async with await loop.create_server(protocol, host, port, start_serving=False) as bound:
            sockets = [each.dup() for each in bound.sockets]
        for each in sockets:
            each.setblocking(False)
            each.listen(BACKLOG)
        return cls(sockets, protocol)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _accept(self, listening: socket.socket) -> None:
        spare = _Spare()
        with listening, closing(spare):
            while True:
                spare.take()
                try:
                    connection, _ = await self._loop.sock_accept(listening)
                except OSError as error:
                    if error.errno in OUT_OF_DESCRIPTORS and spare.close():
                        await self._turn_away(listening)
                    else:
                        await asyncio.sleep(HEARING_S)
                else:
                    self._tasks.add(task := asyncio.create_task(self._serve(connection)))
                    task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._protocol, connection)
        except OSError:
            connection.close()

    async def _turn_away(self, listening: socket.socket) -> None:
        """Closing with its request unread would reset it."""
        with suppress(OSError), listening.accept()[0] as connection:
            connection.setblocking(False)
            connection.send(_refusal())
            async with asyncio.timeout(HEARING_S):
                while await self._loop.sock_recv(connection, READ_BYTES):
                    pass


class _Spare:
    """A descriptor that is held so that it can be given up."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def take(self) -> None:
        if self._descriptor is None:
            with suppress(OSError):
                self._descriptor = os.open(os.devnull, os.O_RDONLY)

    def close(self) -> bool:
        """Whether it was held."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is not None


def _refusal() -> bytes:
    response = HttpError(503, "unavailable", NO_DESCRIPTORS).response()
    body = response.body
    assert isinstance(body, bytes)
    headers = {**response.headers, "Content-Length": len(body), "Connection": "close"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 503 Service Unavailable\r\n{head}\r\n".encode() + body
