"""Questions to one server. It is reached as `serve` reaches it, and no redirect is followed."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from ....router.policy.target import Api
from ....router.wire import Json
from ...targets.address import Address

T = TypeVar("T")

CONNECT_S = 3.0
ANSWER_S = 10.0
TOKEN_S = 60.0
NO_CHAT = (400, 404, 405, 500, 501)
LARGEST_ANSWER = 16 << 20
PATHS: dict[Api, str] = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "embeddings": "/v1/embeddings",
    "rerank": "/v1/rerank",
    "infill": "/infill",
}


class Unusable(Exception):
    """Why nothing can be learnt from a server."""


class Answer(NamedTuple):
    path: str
    status: int
    body: bytes

    def read(self, shape: type[T]) -> T | None:
        """None unless it is a success of that shape."""
        try:
            return msgspec.json.decode(self.body, type=shape) if self.status == 200 else None
        except (ValueError, RecursionError):
            return None

    def expect(self, shape: type[T]) -> T:
        if (value := self.read(shape)) is None:
            raise Unusable(self.complaint())
        return value

    @property
    def error(self) -> str | None:
        """The server's own words, if it gave any."""
        error: Any = (self._replace(status=200).read(dict[str, Any]) or {}).get("error")
        error = error.get("message") if isinstance(error, dict) else error
        return error[:200] if isinstance(error, str) else None

    def complaint(self) -> str:
        if self.status in (401, 403):
            return f"it answered {self.status}: its API key is missing or wrong"
        if 300 <= self.status < 400:
            return f"{self.path} redirects elsewhere; name the address that it leads to"
        if self.status == 200 and not self.error:
            return f"{self.path} answered, but not as an LLM server does"
        return f"{self.path} answered {self.status}" + (f": {self.error}" if self.error else "")


class Probe:
    def __init__(self, session: aiohttp.ClientSession, url: str, key: str | None) -> None:
        self._session, self._address = session, Address(url)
        self._headers = {"anthropic-version": "2023-06-01"}
        if self._address.authorization:
            self._headers["Authorization"] = self._address.authorization
        if key:
            self._headers |= {"Authorization": f"Bearer {key}", "x-api-key": key}

    async def ask(
        self, path: str, body: Json | None = None, *, within_s: float = ANSWER_S, **query: str
    ) -> Answer:
        url = self._address.join(path, urlencode(query))
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                headers=self._headers,
                proxy=self._address.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=within_s, sock_connect=CONNECT_S),
            ) as response:
                data = bytearray()
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > LARGEST_ANSWER:
                        raise Unusable(f"{url.path} answered with over {LARGEST_ANSWER >> 20} MiB")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unusable(_cause(error, url.path, within_s)) from None
        received = bytes(data) if response.ok else self._address.redact(bytes(data))
        return Answer(url.path, response.status, received)

    async def spoken(self, apis: Iterable[Api]) -> tuple[Api, ...]:
        """Those with a route. It refuses an empty request, so nothing is generated or billed."""
        return tuple([api for api in apis if await self._has_route(PATHS[api])])

    async def chat(self, model: str, content: str | list[Json] = "Hi", **fields: object) -> int:
        """The status of a request for one token."""
        messages = [{"role": "user", "content": content}]
        body = {"model": model, "messages": messages, "max_tokens": 1} | fields
        return (await self.ask(PATHS["chat"], body, within_s=TOKEN_S)).status

    async def chats(self, model: str) -> bool:
        """One that is only busy is taken to."""
        return await self.chat(model) not in NO_CHAT

    async def _has_route(self, path: str) -> bool:
        try:
            answer = await self.ask(path, {})
        except Unusable:
            return False
        if answer.status == 200:
            return not answer.error  # LM Studio's answer to a path that it lacks
        return answer.status in (400, 422, 429, 500)


def _cause(error: Exception, path: str, within_s: float) -> str:
    """In words of our own: aiohttp's quote the address, which may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its TLS certificate is not trusted"
    if isinstance(error, aiohttp.ClientSSLError):
        return "it does not speak TLS; try http://"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.errno or 0
        reason = os.strerror(number) if number > 0 else error.strerror
        return f"cannot connect ({reason}). Is it running?"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"cannot connect within {CONNECT_S:g} s. Is it running?"
    if isinstance(error, TimeoutError):
        return f"{path} gave no answer within {within_s:g} s"
    return f"{path} gave no HTTP answer ({type(error).__name__})"
