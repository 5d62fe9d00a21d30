"""Translates a request to the API that its target speaks, and the reply back."""

from collections.abc import Callable, Container
from contextlib import suppress
from copy import copy
from typing import Any

from msgspec.structs import replace

from ...wire import Json, RequestError, decode, encode
from ..api import (
    ANY_OBJECT,
    EFFORT_FIELD,
    REASONING_FIELD,
    ApiName,
    Endpoint,
    Rewriter,
    as_object,
    at,
    json_text,
)
from ..deltas import CallPart, Delta, ErrorEvent, Reasoning, Stop, StopReason, Text, Usage
from ..messages import VERSION_HEADER
from ..reader import DeltaParser
from ..registry import APIS
from ..sse import JSON, EventParser
from . import chat, gemini, messages, ollama, responses
from .request import Request, Untranslatable, arranged, pair_calls
from .writer import Recipient, ReplyWriter, malformed

__all__ = ["Translation", "Translator", "translations"]

MAX_MESSAGE_CHARS = 2000
CLIENTS: dict[ApiName, tuple[Callable[[Json], Request], type[ReplyWriter]]] = {
    "chat": (chat.read_request, chat.Writer),
    "responses": (responses.read_request, responses.Writer),
    "messages": (messages.read_request, messages.Writer),
    "gemini": (gemini.read_request, gemini.Writer),
    "ollama": (ollama.read_request, ollama.Writer),
}
TARGETS: dict[ApiName, Callable[[Request, str, bool], Json]] = {
    "chat": chat.write_request,
    "responses": responses.write_request,
    "messages": messages.write_request,
}


def translations(endpoint: Endpoint) -> tuple[ApiName, ...]:
    """The APIs that a route can be translated to, best first."""
    return tuple(api for api in TARGETS if api != endpoint.api) if endpoint.translatable else ()


class Translator:
    """A client's request, read once for all its targets. It leaves `body` unchanged."""

    def __init__(self, endpoint: Endpoint, body: Json) -> None:
        self._endpoint, self._model = endpoint, body.get("model")
        self._request: Request | RequestError
        try:
            self._request = CLIENTS[endpoint.api][0](body)
            self._request.turns = arranged(self._request.turns)
            self._request.call_ids = pair_calls(self._request.turns)
        except RequestError as error:
            self._request = error.with_traceback(None)

    def obstacle(self, to: ApiName) -> str | None:
        """What the other API cannot express. A malformed body is left for `translate` to refuse."""
        try:
            self._checked(to)
        except RequestError as error:
            return str(error) if isinstance(error, Untranslatable) else None
        return None

    def translate(
        self,
        to: ApiName,
        *,
        id: str,
        model: str,
        streamed: bool,
        max_output: int | None = None,
        dropped: Container[str] = (),
        created: float = 0,
    ) -> "Translation":
        """`id` must be unique, since agents merge the replies that have one id. `dropped` are the
        fields that the target refuses. Raises RequestError for an obstacle or a malformed body."""
        request, endpoint = copy(self._checked(to)), self._endpoint
        if max_output and (request.max_tokens or to == "messages"):
            request.max_tokens = min(request.max_tokens or max_output, max_output)
        if EFFORT_FIELD in dropped:
            request.effort = None
        if REASONING_FIELD in dropped:
            request.turns = [replace(turn, reasoning=[]) for turn in request.turns]
        client = Recipient(
            endpoint,
            streamed,
            id,
            # Claude Code drops the reasoning of a reply that names another model than it asked for.
            str(self._model or model) if endpoint.api == "messages" else model,
            created,
            request.wants_usage,
            request.hides_reasoning,
            {tool.name: tool.declared for tool in request.tools},
            request.call_ids,
        )
        body = TARGETS[to](request, model, streamed)
        kept = {name: value for name, value in body.items() if name not in dropped}
        return Translation(to, kept, client)

    def _checked(self, to: ApiName) -> Request:
        if isinstance(self._request, RequestError):
            raise self._request
        if to == "messages" and self._request.schema is ANY_OBJECT:
            raise Untranslatable("it asks for JSON without a schema")
        if to == "responses" and self._request.stop:
            raise Untranslatable("it has stop sequences")
        return self._request


class Translation:
    """One request on its way to one target."""

    def __init__(self, to: ApiName, body: Json, client: Recipient) -> None:
        self.endpoint, self.body = APIS[to].endpoints[0], body
        self.headers = VERSION_HEADER if to == "messages" else {}
        self.content_type = APIS[client.endpoint.api].stream_type if client.streamed else JSON
        self._client = client

    def reply(self, content_type: str) -> Rewriter:
        """For a 2xx reply, whole or streamed. It raises `RequestError` if that is malformed."""
        writer = CLIENTS[self._client.endpoint.api][1](self._client)
        return _Reply(self.endpoint.api, content_type, writer)

    def error(self, status: int, body: bytes) -> Json:
        """The target's error in the client's shape."""
        return APIS[self._client.endpoint.api].error_body(status, *_code_and_message(body))


class _Reply:
    def __init__(self, api: ApiName, content_type: str, writer: ReplyWriter) -> None:
        self._client, self._streamed = APIS[writer.client.endpoint.api], writer.client.streamed
        self._events = EventParser(content_type)
        self._parser = DeltaParser(api, self._events.streamed)
        self._writer = writer
        self._unsent = [writer.begin()]
        self._ended = False

    def feed(self, chunk: bytes, last: bool) -> bytes:
        for event in self._events.feed(chunk, last):
            deltas = [] if self._ended else self._parser.parse(event)
            if self._parser.malformed:
                raise malformed(self._parser.malformed)
            for delta in deltas:
                if not self._ended:
                    self._unsent.append(self._write(delta))
        if last and not self._ended:
            if not (self._parser.stop or (self._writer.blocks and not self._events.streamed)):
                raise malformed("it ended before it was complete")
            self._unsent.append(self._end())
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent) if self._streamed else self._whole() if last else b""

    def _write(self, delta: Delta) -> bytes:
        if isinstance(delta, Reasoning) and self._writer.client.hides_reasoning:
            return self._client.keep_alive
        if isinstance(delta, Text | Reasoning | CallPart):
            return self._writer.write(delta)
        if isinstance(delta, Stop) and delta.reason != "refusal":  # each piece of one says so
            return self._writer.close_all() if delta.reason else self._end()
        if isinstance(delta, ErrorEvent):
            code, message = _code_and_message(delta.error)
            if not self._streamed:
                raise RequestError("unavailable", f"the target failed: {message}")
            self._ended = True
            return self._client.error_event(502, code, message)
        return b""

    def _end(self) -> bytes:
        self._ended = True
        closed = self._writer.close_all()
        return closed + self._writer.end(*self._outcome()) if self._streamed else b""

    def _whole(self) -> bytes:
        return encode(self._writer.whole(*self._outcome()))

    def _outcome(self) -> tuple[StopReason, Usage]:
        stop = self._parser.stop or "end"
        has_calls = any(block.kind == "call" for block in self._writer.blocks)
        return "end" if stop == "tools" and not has_calls else stop, self._parser.usage or Usage()


def _code_and_message(body: bytes) -> tuple[str, str]:
    """Of an error in any server's shape, or in none."""
    error: Any = body[:MAX_MESSAGE_CHARS].decode(errors="replace").strip()
    with suppress(RequestError):
        fields = decode(body)
        fields = as_object(fields[0] if isinstance(fields, list) and fields else fields)
        error = at(fields, "response", "error") or fields.get("error") or fields or error
    message = at(error, "message") or at(error, "detail") or error or "the target gave no reason"
    code = next((c for c in (at(error, "code"), at(error, "type")) if isinstance(c, str)), None)
    return code or "target_error", json_text(message)[:MAX_MESSAGE_CHARS]
