"""OpenAI's chat completions and text completions, with what compatible servers add to them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..wire import Json, RequestError, decode
from .api import (
    ANY_OBJECT,
    Api,
    Drop,
    Endpoint,
    Rewriter,
    as_object,
    at,
    is_dropped,
    json_text,
    objects,
    schemas,
)
from .deltas import (
    CallPart,
    Counts,
    Delta,
    Other,
    Payload,
    Reasoning,
    Stop,
    StopReason,
    Text,
    count,
)
from .sse import SSE, Event, EventParser

STOP_REASONS: dict[str, StopReason] = {
    "length": "length",
    "tool_calls": "tools",
    "function_call": "tools",
    "content_filter": "refusal",
}
SIGNED_LISTS = ("reasoning_details", "thinking_blocks")
"""Where OpenRouter and LiteLLM put signed reasoning in a message."""


class Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None
    input: str | None = None


class ToolCallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None

    def part(self, streamed: bool) -> CallPart:
        called = self.function or self.custom or Function()
        arguments = (called.input or "") if called.arguments is None else called.arguments
        index = self.index if streamed else None
        return CallPart(index, self.id or "", called.name or "", json_text(arguments))


class Message(msgspec.Struct):
    content: str | list[Json] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    function_call: Function | None = None
    audio: Any = None
    images: Any = None

    def deltas(self, streamed: bool) -> Iterator[Delta]:
        if reasoning := self.reasoning_content or self.reasoning:
            yield Reasoning(reasoning)
        if isinstance(self.content, list):  # Mistral's, when the model thinks
            for part in self.content:
                yield from (Reasoning(t) for t in _texts(objects(part.get("thinking"))))
                yield from map(Text, _texts(iter([part])))
        elif self.content:
            yield Text(self.content)
        if self.refusal:
            yield from (Text(self.refusal), Stop("refusal"))
        for call in self.tool_calls or ():
            yield call.part(streamed)
        if self.function_call:
            yield ToolCallDelta(function=self.function_call).part(streamed)
        if self.audio or self.images:
            yield Other()


class ReplyChoice(msgspec.Struct):
    index: int | None = None
    delta: Message | None = None
    message: Message | None = None
    text: str | None = None
    finish_reason: str | None = None


class Completion(Payload):
    choices: list[ReplyChoice] | None = None
    usage: Any = None
    timings: Any = None

    def deltas(self) -> Iterator[Delta]:
        if self.choices is None and not self.usage:
            yield Other()
        for choice in self.choices or ():
            if choice.index:  # only the first of several alternatives is followed
                yield Other()
                continue
            if message := choice.delta or choice.message:
                yield from message.deltas(streamed=choice.delta is not None)
            if choice.text:
                yield Text(choice.text)
            if choice.finish_reason and choice.finish_reason != "error":
                yield Stop(STOP_REASONS.get(choice.finish_reason, "end"))
        if self.timings or self.usage:
            yield Counts(_timed(as_object(self.timings)) | as_object(self.usage))


def _texts(parts: Iterator[Json]) -> list[str]:
    return [text for part in parts if isinstance(text := part.get("text"), str) and text]


def _timed(timings: Json) -> Json:
    """Usage from llama-server's timings, which come even when usage is not asked for."""
    if (fresh := count(timings, "prompt_n")) is None:
        return {}
    cached = count(timings, "cache_n")
    return {
        "prompt_tokens": fresh + (cached or 0),
        "completion_tokens": timings.get("predicted_n"),
        "cached_tokens": cached,
    }


class Completions(Api):
    endpoints: tuple[Endpoint, ...] = (Endpoint("/v1/completions", "completions"),)
    payload = Completion
    notable = (b"_tokens", b"timings", b"error", b"_call", b"ignature", b"encrypted")
    limit_paths = (("max_completion_tokens",), ("max_tokens",), ("n_predict",))

    def usage_fields(self, body: Json) -> Json:
        options = as_object(body.get("stream_options"))
        if not body.get("stream") or options.get("include_usage"):
            return {}
        return {"stream_options": options | {"include_usage": True}}


class Chat(Completions):
    endpoints = (Endpoint("/v1/chat/completions", "chat", translatable=True),)

    def tools(self, body: Json) -> dict[str, Json | None]:
        tools = [
            as_object(t.get("function") or t.get("custom")) for t in objects(body.get("tools"))
        ]
        return schemas(iter([*tools, *objects(body.get("functions"))]), "parameters")

    def output_schema(self, body: Json) -> Json | None:
        wanted = as_object(body.get("response_format"))
        if wanted.get("type") not in ("json_schema", "json_object"):
            return None
        return as_object(at(wanted, "json_schema", "schema") or wanted.get("schema")) or ANY_OBJECT

    def without_signed_reasoning(self, body: Json, drop: Drop) -> Json:
        def unsigned(item: Any) -> Any:
            if not isinstance(item, dict):
                return item
            kept = dict(item)
            for field in SIGNED_LISTS:
                if any(is_dropped(block, drop) for block in objects(kept.get(field))):
                    del kept[field]
            if is_dropped(at(kept, "extra_content", "google"), drop):
                del kept["extra_content"]
            if isinstance(calls := kept.get("tool_calls"), list):
                kept["tool_calls"] = [*map(unsigned, calls)]
            return kept

        messages = body.get("messages")
        return body | {"messages": [*map(unsigned, messages)]} if type(messages) is list else body


class _WithoutUsageEvent:
    def __init__(self) -> None:
        self._parser = EventParser(SSE)

    def feed(self, chunk: bytes, last: bool) -> bytes:
        if self._parser.is_whole(chunk) and b"_tokens" not in chunk:
            return chunk
        return b"".join([e.raw for e in self._parser.feed(chunk, last) if not _is_usage(e)])


def _is_usage(event: Event) -> bool:
    try:
        fields = as_object(decode(event.data)) if b"_tokens" in event.data else {}
    except RequestError:
        return False
    said = any(
        choice.get("text") or choice.get("finish_reason") or _says(choice.get("delta"))
        for choice in objects(fields.get("choices"))
    )
    return bool(fields.get("usage")) and not said and not fields.get("error")


def _says(delta: Any) -> bool:
    return any(value for key, value in as_object(delta).items() if key != "role")


def without_usage_event() -> Rewriter:
    """Keeps the event that `usage_fields` asked for from a client that did not ask for it."""
    return _WithoutUsageEvent()
