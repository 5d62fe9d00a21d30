"""The connection to the client: writing to it, keeping it alive, and dropping it if it stalls."""

import asyncio
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import HttpVersion11, web

from ...router.apis import Api
from .replies import HttpError

TICK_S = 2.5
KEEP_ALIVE_S = 20.0
"""Proxies commonly cut a connection that has been silent for 30 or 60 s."""
STALL_S = 30.0
EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"}\n")
RESET_ON_CLOSE = struct.pack("ii", 1, 0)

Headers = Iterable[tuple[str, str]]


class Downstream:
    def __init__(self, request: web.Request, api: Api) -> None:
        self.headers: dict[str, str] = {}
        """Turnout's own, which go with whatever is sent."""
        self.stream: web.StreamResponse | None = None
        """The response, once its status has been sent and can no longer change."""
        self.stall_s = STALL_S
        self._request, self._api = request, api
        self._keeps_alive = self._is_writing = False
        self._last_chunk = b"\n\n"
        self._quiet_s = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._pinging: asyncio.Task[None] | None = None

    def watch(self, *, keep_alive: bool) -> None:
        """From now on a client that stops reading is dropped, and a silent stream gets pings."""
        self._keeps_alive = keep_alive and bool(self._api.keep_alive)
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK_S, self._tick)

    def close(self) -> None:
        for pending in (self._timer, self._pinging):
            if pending:
                pending.cancel()

    async def whole(self, status: int, headers: Headers, body: bytes) -> web.StreamResponse:
        if self.stream:
            await self.write(body, last=True)
            return self.stream
        response = web.Response(status=status, headers=headers, body=body)
        response.headers.update(self.headers)
        return response

    async def refuse(self, error: HttpError) -> web.StreamResponse:
        """If pings have already taken the status, the error goes as the stream's last event."""
        if not self.stream:
            response = error.response(self._request.path)
            response.headers.update(self.headers)
            return response
        with suppress(ConnectionError):
            event = self._api.error_event(error.status, error.code, str(error))
            await self.write(event, last=True)
        return self.stream

    async def begin(self, status: int, headers: Headers) -> None:
        if not self.stream:
            await self._open(status, headers).prepare(self._request)

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        """Raises ConnectionError if the client has left."""
        assert self.stream
        if self._pinging:
            await self._pinging
        self._is_writing, self._quiet_s, self._last_chunk = True, 0.0, chunk
        await (self.stream.write_eof(chunk) if last else self.stream.write(chunk))
        self._is_writing = False

    def break_off(self) -> None:
        """Ends the connection so that no client can take what it got for a whole reply."""
        if not (transport := self._request.transport):
            return
        if self._request.version >= HttpVersion11:  # it will lack its last chunk
            return transport.close()
        with suppress(OSError):  # in HTTP/1.0 an ordinary close is how a reply ends
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        transport.abort()

    def _open(self, status: int, headers: Headers) -> web.StreamResponse:
        self.stream = web.StreamResponse(status=status, headers=headers)
        self.stream.headers.update(self.headers)
        self.stream.headers["X-Accel-Buffering"] = "no"  # for an nginx in front
        return self.stream

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        self._quiet_s += TICK_S
        if self._is_writing:
            if self._quiet_s > self.stall_s and (transport := self._request.transport):
                transport.abort()
        elif self._keeps_alive and self._quiet_s >= KEEP_ALIVE_S and self._may_ping():
            stream = self.stream or self._open(200, [("Content-Type", self._api.stream_type)])
            self._quiet_s, self._pinging = 0.0, asyncio.create_task(self._ping(stream))

    def _may_ping(self) -> bool:
        return not self._pinging and self._last_chunk.endswith(EVENT_ENDS)

    async def _ping(self, stream: web.StreamResponse) -> None:
        with suppress(ConnectionError):
            await stream.prepare(self._request)
            await stream.write(self._api.keep_alive)
        self._pinging = None
