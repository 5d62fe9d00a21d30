"""Asks one server questions, through the HTTP client that `serve` uses."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec

from ....router.apis import APIS, ApiName
from ....router.wire import Json
from ...targets.address import Address
from ...targets.client import Client
from ...targets.failures import Failure
from .model import Apis

T = TypeVar("T")

REPLY_S = 10.0
TOKEN_S = 60.0
NO_CHAT = (400, 404, 405, 500, 501)


class KeyRefused(Failure):
    """The server wants an API key, or another one."""


class ProbeReply(NamedTuple):
    path: str
    status: int
    body: bytes

    def read(self, shape: type[T]) -> T | None:
        """The body, if the request succeeded and the body has that shape."""
        try:
            return msgspec.json.decode(self.body, type=shape) if self.status == 200 else None
        except (ValueError, RecursionError):
            return None

    @property
    def error(self) -> str | None:
        """The server's own error message, if it gave one."""
        error: Any = (self._replace(status=200).read(dict[str, Any]) or {}).get("error")
        error = error.get("message") if isinstance(error, dict) else error
        return error[:200] if isinstance(error, str) else None

    def failure(self) -> Failure:
        """Explains a reply that is not the one expected."""
        if self.status in (401, 403):
            return KeyRefused(f"it answered {self.status}: its API key is missing or wrong")
        if 300 <= self.status < 400:
            return Failure(f"{self.path} redirects elsewhere; name the address that it leads to")
        if self.status == 200 and not self.error:
            return Failure(f"{self.path} answered, but not as an LLM server does")
        return Failure(f"{self.path} answered {self.status}" + f": {self.error}" * bool(self.error))


class Probe:
    """Its methods raise Failure when the server gives no HTTP reply."""

    def __init__(self, client: Client, url: str, key: str | None) -> None:
        self._client, self._address = client, Address(url)
        # The server's API is not known yet, and the headers for Messages include OpenAI's.
        self._headers = self._address.credentials("messages", key)
        self._headers["anthropic-version"] = "2023-06-01"

    async def ask(
        self, path: str, body: Json | None = None, *, within_s: float = REPLY_S, **query: str
    ) -> ProbeReply:
        address, headers = self._address, self._headers
        response = await self._client.fetch(
            address, path, body, headers=headers, query=urlencode(query), within_s=within_s
        )
        return ProbeReply(address.join(path).path, response.status, response.body)

    async def apis_among(self, apis: Iterable[ApiName], prefix: str = "") -> Apis:
        """The APIs that have a route. A route refuses an empty request, so nothing is billed."""
        return tuple([api for api in apis if await self._has_route(prefix + _path(api))])

    async def text_apis(self, prefix: str = "") -> Apis:
        """For a server that is known to have chat and completions."""
        return "chat", "completions", *await self.apis_among(("responses", "messages"), prefix)

    async def chat(self, model: str, content: str | list[Json] = "Hi", **fields: object) -> int:
        """Asks for one token, and returns the status."""
        messages = [{"role": "user", "content": content}]
        body = {"model": model, "messages": messages, "max_tokens": 1} | fields
        return (await self.ask(_path("chat"), body, within_s=TOKEN_S)).status

    async def chats(self, model: str) -> bool:
        """Whether the model chats. A server that is only busy counts as chatting."""
        return await self.chat(model) not in NO_CHAT

    async def _has_route(self, path: str) -> bool:
        try:
            reply = await self.ask(path, {})
        except Failure:
            return False
        if reply.status == 200:
            return not reply.error  # LM Studio answers 200, with an error, on a path that it lacks
        return reply.status in (400, 422, 429, 500)


def _path(api: ApiName) -> str:
    return APIS[api].endpoints[0].path
