"""Hands each of Ray's ASGI requests to the server of `turnout serve`, over a Unix socket.

So there is one copy of every route, limit and error, and nothing here reads a body.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

# Ray's proxy has dealt with these, or will.
NOT_SENT_IN = (b"connection", b"expect", b"transfer-encoding", b"upgrade")
NOT_SENT_OUT = (b"date", b"server", b"transfer-encoding")


class Bridge:
    def __init__(self, socket_path: str) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(socket_path, limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )

    async def close(self) -> None:
        await self._session.close()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Ray cancels this when the client leaves, which closes the socket and so ends the call."""
        has_body = dict(scope["headers"]).keys() & {b"content-length", b"transfer-encoding"}
        headers = [
            (name.decode(), value.decode(errors="replace"))
            for name, value in scope["headers"]
            if name not in NOT_SENT_IN
        ]
        async with self._session.request(
            scope["method"],
            _url(scope),
            headers=headers,
            data=_body(receive) if has_body else None,
            allow_redirects=False,
        ) as reply:
            kept = [pair for pair in reply.raw_headers if pair[0].lower() not in NOT_SENT_OUT]
            await send({"type": "http.response.start", "status": reply.status, "headers": kept})
            with suppress(aiohttp.ClientError):  # left unfinished, it is broken off for the client
                more = True
                while more:
                    chunk = await reply.content.readany()
                    more = not reply.content.at_eof()
                    await send({"type": "http.response.body", "body": chunk, "more_body": more})


def _url(scope: Message) -> URL:
    """As the client wrote it, less the application's route prefix."""
    path = scope["raw_path"].decode("latin-1").removeprefix(scope["root_path"]) or "/"
    query = scope["query_string"].decode("latin-1")
    return URL.build(scheme="http", host="localhost", path=path, query_string=query, encoded=True)


async def _body(receive: Receive) -> AsyncIterator[bytes]:
    yield b""  # sends the headers, so that the server can refuse or time out what follows
    while (message := await receive())["type"] == "http.request":
        yield message.get("body", b"")
        if not message.get("more_body"):
            return
    raise ConnectionResetError("the client has left")
