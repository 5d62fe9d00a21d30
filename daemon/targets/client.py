"""One HTTP call to one replica, as far as the point where it can no longer go elsewhere."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self

import aiohttp
from multidict import CIMultiDict, MultiMapping

from ...router.policy.target import Target
from .address import Address
from .failures import (
    NDJSON,
    SSE,
    Down,
    Refused,
    Rejection,
    Reset,
    check_descriptors,
    failure_of,
    first_event,
    judge_error,
    judge_event,
)

CONNECT_S = 3.0
KEEP_ALIVE_S = 4.0  # llama-server and uvicorn close an idle connection after 5 s
STREAMED_FIRST_BYTE_S = 300.0
WHOLE_FIRST_BYTE_S = 900.0  # a reply that is not streamed begins only when it is all written
PROBES_OF_THE_DYING = 3
LONGEST_ERROR = 1 << 20
LONGEST_FIRST_EVENT = 64 << 10
LONGEST_HEADER = 64 << 10
STREAMS = (SSE, NDJSON)
HANGS_UP = "llama.cpp"
"""This server closes a connection after a stream, though its headers say that it will keep it.

A request sent on that connection meanwhile would look as if it had been read, and be lost.
"""


@dataclass(frozen=True)
class Outgoing:
    path: str
    body: bytes | None = None
    method: str = "POST"
    query: str = ""
    headers: Sequence[tuple[str, str]] = ()
    streamed: bool = False
    names_model: bool = True
    """A target's `model` replaces the body's."""


class Call:
    """A reply whose head and first bytes have come. Closing it early tells the target to stop."""

    def __init__(self, response: aiohttp.ClientResponse, first: bytes, idle_s: float) -> None:
        self.status, self.content_type = response.status, response.content_type
        self.headers: MultiMapping[str] = response.headers
        self.first = first
        self.on_close: list[Callable[[], object]] = []
        self.on_break: Callable[[Down], None] | None = None
        self._response, self._idle_s = response, idle_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def at_end(self) -> bool:
        return self._response.content.at_eof()

    async def read(self, at_most_s: float = math.inf) -> bytes:
        """The next bytes, or none at the end. Raises Down if the reply stalls or breaks off."""
        if self.at_end:
            return b""
        try:
            async with asyncio.timeout(patience_s := min(self._idle_s, at_most_s)):
                return await self._response.content.readany()
        except TimeoutError:
            down = Down(f"its reply stalled for {patience_s:g} s")
        except (aiohttp.ClientError, OSError):
            down = Down("it broke off its reply")
        if self.on_break:
            self.on_break(down)
        raise down

    def close(self) -> None:
        self._response.release() if self.at_end else self._response.close()
        while self.on_close:
            self.on_close.pop()()


def credentials(name: str, target: Target, path: str) -> dict[str, str]:
    if not target.api_key_env:
        return {}
    key = os.environ.get(target.api_key_env, "").strip()
    if not key or not key.isprintable():
        raise Down(f"targets.{name}.api_key_env names {target.api_key_env}, which holds no key")
    return {"Authorization": f"Bearer {key}"} | ({"x-api-key": key} if "/messages" in path else {})


class Caller:
    def __init__(self) -> None:
        self._kept = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S))
        self._unkept = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._kept.close()
        await self._unkept.close()

    async def call(self, name: str, target: Target, address: Address, request: Outgoing) -> Call:
        """Raises Down for anything that another target might do better."""
        spellings: dict[str, str] = {}  # aiohttp repeats a header only if it is spelt alike
        headers = CIMultiDict((spellings.setdefault(k.lower(), k), v) for k, v in request.headers)
        headers["Accept-Encoding"] = "identity"
        if request.body is not None:
            headers["Content-Type"] = "application/json"
        if address.authorization:
            headers["Authorization"] = address.authorization
        headers.update(credentials(name, target, request.path))
        usual_s = STREAMED_FIRST_BYTE_S if request.streamed else WHOLE_FIRST_BYTE_S
        patience_s, response = target.first_byte_s or usual_s, None
        try:
            try:
                async with asyncio.timeout(patience_s) as patience:
                    response = await self._send(address, request, headers)
                    call = Call(response, await response.content.readany(), target.idle_s)
            except (aiohttp.ClientError, OSError) as error:
                if patience.expired():
                    raise Down(f"it was silent for {patience_s:g} s") from None
                check_descriptors(error)
                raise failure_of(error) from None
            await _examine(call, address, request.streamed, patience_s)
        except BaseException:
            if response:
                response.close()
            raise
        return call

    async def is_healthy(self, address: Address, path: str) -> bool:
        """A server with no such route is up all the same."""
        status = await self._probe(address, path)
        return isinstance(status, int) and status < 500

    async def has_gone(self, address: Address, path: str) -> bool:
        """Whether nothing listens there now. A dying server may first reset a probe or two."""
        for _ in range(PROBES_OF_THE_DYING):
            if not isinstance(outcome := await self._probe(address, path), Reset):
                break
        return isinstance(outcome, Refused)

    async def _probe(self, address: Address, path: str) -> int | Down:
        try:
            async with asyncio.timeout(CONNECT_S):
                probe = Outgoing(path, method="GET")
                async with await self._send(address, probe, CIMultiDict()) as response:
                    return response.status
        except (aiohttp.ClientError, OSError) as error:
            return failure_of(error)

    async def _send(
        self, address: Address, request: Outgoing, headers: CIMultiDict[str]
    ) -> aiohttp.ClientResponse:
        """Again only if a kept connection proves stale.

        A server that closes a socket without reading what came resets it. One that has read the
        request closes it in the ordinary way, and may have acted, so it is not asked twice.
        """
        session = self._unkept if request.streamed and address.may_hang_up else self._kept
        while True:
            connection = SimpleNamespace(reused=False)
            try:
                response = await session.request(
                    request.method,
                    address.join(request.path, request.query),
                    data=request.body,
                    headers=headers,
                    allow_redirects=False,
                    proxy=address.proxy,
                    trace_request_ctx=connection,
                )
            except OSError as error:
                unread = isinstance(failure_of(error), Reset)
                if not (connection.reused and unread):
                    raise
            else:
                address.may_hang_up = response.headers.get("Server") == HANGS_UP
                return response


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(_note_reuse)
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        max_field_size=LONGEST_HEADER,
        trace_configs=[tracing],
    )


async def _note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx.reused = True


async def _examine(call: Call, address: Address, streamed: bool, patience_s: float) -> None:
    """Reads as much more as it takes to know whether the reply is a failure."""
    if address.secrets:
        call.headers = CIMultiDict(
            (name, os.fsdecode(address.redact(os.fsencode(value))))
            for name, value in call.headers.items()
        )
    down = None
    if call.status >= 300:
        pieces, size = [call.first], len(call.first)
        while size < LONGEST_ERROR and (more := await call.read(patience_s)):
            pieces.append(more)
            size += len(more)
        call.first = b"".join(pieces)
        down = judge_error(rejection := _rejection(call, address))
        if call.at_end:
            _, call.headers, call.first = rejection
    elif call.content_type in STREAMS or (streamed and call.first.startswith(b"{")):
        if event := await _first_event(call, patience_s):
            down = judge_event(event, _rejection(call, address))
        elif call.at_end and not call.first.strip():
            down = Down("its stream was empty")
    if down:
        raise down


async def _first_event(call: Call, patience_s: float) -> dict[bytes, bytes] | None:
    """A target that only pings is not silent, so in the end its pings are passed on."""
    enough = time.monotonic() + patience_s
    while not (event := first_event(call.first, call.content_type)):
        if len(call.first) >= LONGEST_FIRST_EVENT or time.monotonic() > enough:
            return None
        if not (more := await call.read(patience_s)):
            return first_event(call.first + b"\n\n", call.content_type)
        call.first += more
    return event


def _rejection(call: Call, address: Address) -> Rejection:
    body, headers = address.redact(call.first), CIMultiDict(call.headers)
    if "Content-Length" in headers:
        headers["Content-Length"] = str(len(body))
    return Rejection(call.status, headers, body)
