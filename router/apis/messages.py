"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..wire import Json
from .api import Api, Drop, Endpoint, as_object, at, is_dropped, json_text, objects, schemas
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
    Usage,
    count,
    total,
)
from .sse import sse_event

VERSION_HEADER = {"anthropic-version": "2023-06-01"}
STOP_REASONS: dict[str, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tools",
    "refusal": "refusal",
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
REASONING_BLOCKS = ("thinking", "redacted_thinking")
EMPTY_BLOCKS = ("", "text", "text_delta", "thinking", "thinking_delta", "input_json_delta")
WITHOUT_OUTPUT = ("ping", "message_start", "message_delta", "content_block_stop")


class Block(msgspec.Struct):
    """A content block, or a delta to one or to the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None

    def deltas(self, index: int | None) -> Iterator[Delta]:
        if self.text:
            yield Text(self.text)
        elif self.thinking:
            yield Reasoning(self.thinking)
        elif self.type == "tool_use":
            arguments = json_text(self.input or {}) if self.input or index is None else ""
            yield CallPart(index, self.id or "", self.name or "", arguments)
        elif self.partial_json:
            yield CallPart(index, arguments=self.partial_json)
        elif self.stop_reason:
            yield Stop(STOP_REASONS.get(self.stop_reason, "end"))
        elif self.type not in EMPTY_BLOCKS:
            yield Other()


class Message(Payload):
    """A whole message, or one event of a stream."""

    type: str = ""
    content: list[Block] | None = None
    stop_reason: str | None = None
    usage: Any = None
    message: "Message | None" = None
    index: int | None = None
    content_block: Block | None = None
    delta: Block | None = None

    def deltas(self) -> Iterator[Delta]:
        if self.message:
            self.message.type = self.type
            yield from self.message.deltas()
        elif block := self.delta or self.content_block:
            yield from block.deltas(self.index or 0)
        elif self.content is not None:
            for block in [*self.content, Block(stop_reason=self.stop_reason)]:
                yield from block.deltas(None)
        elif self.type == "message_stop":
            yield Stop(None)
        elif self.type not in WITHOUT_OUTPUT and not self.usage:
            yield Other()
        if self.usage:
            yield Counts(as_object(self.usage))


class Messages(Api):
    endpoints = (
        Endpoint("/v1/messages", "messages", translatable=True),
        Endpoint("/v1/messages/count_tokens", "messages", counts=True),
    )
    payload = Message
    notable = (b"_tokens", b"error", b"tool_use", b"ignature", b"redacted")
    headers = ("anthropic-version", "anthropic-beta")
    limit_paths = (("max_tokens",),)

    def credentials(self, key: str) -> dict[str, str]:
        """Anthropic reads the first, and many compatible servers only the second."""
        return {"x-api-key": key} | super().credentials(key)

    def tools(self, body: Json) -> dict[str, Json | None]:
        return schemas(objects(body.get("tools")), "input_schema")

    def output_schema(self, body: Json) -> Json | None:
        wanted = at(body, "output_config", "format") or body.get("output_format")
        return as_object(at(wanted, "schema")) or None

    def without_signed_reasoning(self, body: Json, drop: Drop) -> Json:
        def is_foreign(block: Any) -> bool:
            return at(block, "type") in REASONING_BLOCKS and is_dropped(block, drop)

        if not isinstance(messages := body.get("messages"), list):
            return body
        kept = []
        for message in messages:
            if not any(map(is_foreign, objects(at(message, "content")))):
                kept.append(message)
            elif blocks := [block for block in message["content"] if not is_foreign(block)]:
                kept.append(message | {"content": blocks})
        return body | {"messages": kept}

    def usage(self, fields: Json) -> Usage:
        read = count(fields, "cache_read_input_tokens")
        written = count(fields, "cache_creation_input_tokens")
        prompt = total(count(fields, "input_tokens"), read, written)
        return Usage(prompt, count(fields, "output_tokens"), read, written)

    def error_body(self, status: int, code: str, message: str) -> Json:
        body = super().error_body(status, code, message)
        usual = "invalid_request_error" if status < 500 else "api_error"
        body["error"]["type"] = ERROR_TYPES.get(status, usual)
        return body

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return sse_event(self.error_body(status, code, message), "error")
