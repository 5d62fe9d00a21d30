"""Passes a target's reply on to the client, as it comes."""

import socket
import struct
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress

from aiohttp import HttpVersion11, web
from multidict import MultiMapping

from ..targets.client import Call
from ..targets.failures import Down, Rejection

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization"}
)
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def passed_on(
    headers: MultiMapping[str], *, but: frozenset[str] = frozenset()
) -> Iterator[tuple[str, str]]:
    """Repeated headers stay repeated. Who may read a reply is for Turnout to say, not a target."""
    named = {name.strip() for name in ",".join(headers.getall("Connection", ())).lower().split(",")}
    for name, value in headers.items():
        key = name.lower()
        if not (
            key in HOP_BY_HOP or key in but or key in named or key.startswith("access-control")
        ):
            yield name, value


def rejected(rejection: Rejection) -> web.Response:
    headers = list(passed_on(rejection.headers, but=frozenset({"content-length"})))
    return web.Response(status=rejection.status, headers=headers, body=rejection.body)


async def relay(
    request: web.Request,
    call: Call,
    extra: Mapping[str, str],
    watch: Callable[[bytes, bool], Awaitable[None]],
) -> tuple[web.StreamResponse, bool]:
    """The response, and whether it was whole. `watch` sees each chunk before the client does."""
    response = web.StreamResponse(status=call.status, headers=list(passed_on(call.headers)))
    response.headers.update(extra)
    response.headers["X-Accel-Buffering"] = "no"  # for an nginx in front
    chunk, call.first = call.first, b""
    try:
        await response.prepare(request)
        while True:
            last = call.at_end
            await watch(chunk, last)
            if last:
                await response.write_eof(chunk)
                return response, True
            await response.write(chunk)
            chunk = await call.read()
    except Down:
        _break_off(request)
    except ConnectionError:  # the client has left
        pass
    return response, False


def _break_off(request: web.Request) -> None:
    """So that no client can take what it got for a whole reply."""
    if not (transport := request.transport):
        return
    if request.version >= HttpVersion11:  # it lacks its last chunk, or is short of its length
        return transport.close()
    with suppress(OSError):  # in HTTP/1.0 an ordinary close is how a reply ends
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    transport.abort()
