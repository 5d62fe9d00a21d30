"""The one HTTP client. It sends a request to one address, and reads the reply as it comes."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import closing
from contextvars import ContextVar
from typing import Any, ClassVar
from weakref import WeakSet

import aiohttp
import msgspec
from aiohttp.connector import Connection
from multidict import CIMultiDict

from ...router.apis import ApiName
from ...router.policy.target import Target
from ...router.wire import MAX_LINE_BYTES, Json, encode
from .address import Address
from .failures import Failure, Refused, Reset, Response, check_descriptors, failure_of

CONNECT_S = 3.0
KEEP_ALIVE_S = 4.0  # llama-server and uvicorn close an idle connection after 5 s
PROBES_OF_THE_DYING = 3
LONGEST_HEADER = 64 << 10
WRITE_BYTES = 1 << 20
HANGS_UP = "llama.cpp"
"""This server closes a connection after a stream, though its headers say that it will keep it.

A request sent on that connection meanwhile would look as if it had been read, and be lost.
"""

Pieces = Sequence[bytes | memoryview]
_reused = ContextVar[bool]("whether this task's connection had been used before")


class Outgoing(msgspec.Struct):
    path: str
    body: Pieces | None = None
    """In pieces, so that a large body can be changed without being copied."""
    method: str = "POST"
    query: str = ""
    headers: Sequence[tuple[str, str]] = ()
    api: ApiName = "chat"
    streamed: bool = False
    content_type: str = "application/json"


def api_key(name: str, target: Target) -> str | None:
    """The target's key, if it has one. Raises Failure if its variable holds none."""
    if not target.api_key_env:
        return None
    key = os.environ.get(target.api_key_env, "").strip()
    if not key or not key.isprintable():
        raise Failure(f"targets.{name}.api_key_env names {target.api_key_env}, which holds no key")
    return key


class Call:
    """A reply whose head has come. Closing it before its end tells the target to stop."""

    def __init__(self, response: aiohttp.ClientResponse, timeout_s: float) -> None:
        self.status, self.headers = response.status, response.headers
        self.content_type = self.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        self.at_end = response.content.at_eof
        self._response, self._content = response, response.content
        self._timeout_s = timeout_s
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def set_timeout(self, seconds: float) -> None:
        """How long `read` may wait from now on."""
        self._timeout_s = seconds
        self._stop_timer()

    async def read(self) -> bytes:
        """The next bytes, or none at the end. Raises Failure if the reply stalls or breaks off."""
        self._waiting_since = self._loop.time()
        if not (self._timer or self._content.is_eof()):  # a timer for each read would cost more
            self._timer = self._loop.call_later(self._timeout_s, self._check_for_stall)
        try:
            return await self._content.readany()
        except (aiohttp.ClientError, OSError):
            raise Failure("it broke off its reply") from None
        finally:
            self._waiting_since = None

    async def rest(self, limit: int = MAX_LINE_BYTES) -> Response:
        """Reads what is left of the reply, but stops once it has `limit` bytes."""
        chunks, size = [], 0
        while size < limit and (chunk := await self.read()):
            chunks.append(chunk)
            size += len(chunk)
        return Response(self.status, self.headers, b"".join(chunks))

    def close(self) -> None:
        self._stop_timer()
        self._response.release() if self.at_end() else self._response.close()

    def _check_for_stall(self) -> None:
        self._timer = None
        if self._waiting_since is None:
            return
        if (left_s := self._waiting_since + self._timeout_s - self._loop.time()) > 0.001:
            self._timer = self._loop.call_later(left_s, self._check_for_stall)
        else:
            self._content.set_exception(Failure(f"it was silent for {self._timeout_s:g} s"))

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Client:
    def __init__(self) -> None:
        self._pooled = _session(_Connector(limit=0, keepalive_timeout=KEEP_ALIVE_S))
        self._unpooled = _session(_Connector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    async def send(
        self, address: Address, request: Outgoing, own: Mapping[str, str], timeout_s: float
    ) -> Call:
        """`own` are headers that replace the request's. Raises Failure if no reply begins."""
        spellings: dict[str, str] = {}  # aiohttp repeats a header only if it is spelt alike
        headers = CIMultiDict([(spellings.setdefault(k.lower(), k), v) for k, v in request.headers])
        headers.update(own)
        headers["Accept-Encoding"] = "identity"
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        try:
            async with asyncio.timeout(timeout_s) as timeout:
                return Call(await self._request(address, request, headers), timeout_s)
        except (aiohttp.ClientError, OSError) as error:
            if timeout.expired():
                raise Failure(f"it was silent for {timeout_s:g} s") from None
            check_descriptors(error)
            raise failure_of(error) from None

    async def fetch(
        self,
        address: Address,
        path: str,
        body: Json | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        query: str = "",
        within_s: float = 10,
    ) -> Response:
        """The whole reply to a question of Turnout's own, which is a GET if it has no body."""
        pieces, method = (None, "GET") if body is None else ([encode(body)], "POST")
        request = Outgoing(path, pieces, method, query)
        try:
            async with asyncio.timeout(within_s + CONNECT_S):
                with closing(await self.send(address, request, headers or {}, within_s)) as call:
                    response = await call.rest()
                    if not call.at_end():
                        raise Failure(f"its reply is over {MAX_LINE_BYTES >> 20} MiB")
        except TimeoutError:
            raise Failure(f"its reply took more than {within_s:g} s") from None
        return response._replace(body=address.redact(response.body))

    async def is_healthy(self, address: Address, path: str) -> bool:
        """A server that lacks the route counts as healthy."""
        status = await self._probe(address, path)
        return isinstance(status, int) and status < 500

    async def has_gone(self, address: Address, path: str) -> bool:
        """Whether nothing listens there now. A dying server may first reset a probe or two."""
        for _ in range(PROBES_OF_THE_DYING):
            if not isinstance(outcome := await self._probe(address, path), Reset):
                break
        return isinstance(outcome, Refused)

    async def _probe(self, address: Address, path: str) -> int | Failure:
        try:
            async with asyncio.timeout(CONNECT_S):
                probe = Outgoing(path, method="GET")
                async with await self._request(address, probe, CIMultiDict()) as response:
                    return response.status
        except (aiohttp.ClientError, OSError) as error:
            return failure_of(error)

    async def _request(
        self, address: Address, request: Outgoing, headers: CIMultiDict[str]
    ) -> aiohttp.ClientResponse:
        """Sends the request again only if a pooled connection proves stale.

        A server that closes a socket without reading what came resets it. One that has read the
        request closes it in the ordinary way, and may have acted, so it is not asked twice.
        """
        session = self._unpooled if request.streamed and address.may_hang_up else self._pooled
        url = address.join(request.path, request.query)
        while True:
            _reused.set(False)
            try:
                response = await session.request(
                    request.method,
                    url,
                    data=request.body and _payload(request.body, headers),
                    headers=headers,
                    allow_redirects=False,
                    proxy=address.proxy,
                )
            except OSError as error:
                if not (_reused.get() and isinstance(failure_of(error), Reset)):
                    raise
            else:
                address.may_hang_up = response.headers.get("Server") == HANGS_UP
                return response


class _Connector(aiohttp.TCPConnector):
    """Notes whether a connection is reused, as aiohttp's tracing would at a far higher cost."""

    _seen: ClassVar = WeakSet[object]()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._seen:
            _reused.set(True)
        else:
            self._seen.add(connection.protocol)
        return connection


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        max_field_size=LONGEST_HEADER,
    )


def _payload(pieces: Pieces, headers: CIMultiDict[str]) -> bytes | AsyncIterator[memoryview]:
    if (size := sum(map(len, pieces))) <= WRITE_BYTES:
        return b"".join(pieces)
    headers["Content-Length"] = str(size)
    return _slices(pieces)


async def _slices(pieces: Pieces) -> AsyncIterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), WRITE_BYTES):
            yield memoryview(piece)[start : start + WRITE_BYTES]
