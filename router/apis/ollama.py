"""Ollama's own API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..wire import Json, encode
from .api import ANY_OBJECT, Api, Basis, Endpoint, as_object, objects, schemas
from .chat import ToolCallDelta
from .deltas import Counts, Delta, Other, Payload, Reasoning, Stop, Text
from .sse import NDJSON


class Message(msgspec.Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[ToolCallDelta] | None = None


class Line(Payload):
    message: Message | None = None
    response: str | None = None
    thinking: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    prompt_eval_count: Any = None
    eval_count: Any = None

    def deltas(self) -> Iterator[Delta]:
        message = self.message or Message(self.response, self.thinking)
        if message.thinking:
            yield Reasoning(message.thinking)
        if message.content:
            yield Text(message.content)
        for call in message.tool_calls or ():
            yield call.part(streamed=False)
        if self.prompt_eval_count is not None or self.eval_count is not None:
            yield Counts({"input_tokens": self.prompt_eval_count, "output_tokens": self.eval_count})
        if self.done:
            yield Stop("length" if self.done_reason == "length" else "end")
        elif self.done is None:
            yield Other()


class Ollama(Api):
    endpoints = (
        Endpoint("/api/chat", "ollama", streams=True, translatable=True),
        Endpoint("/api/generate", "ollama", streams=True, translatable=True),
        Endpoint("/api/embed", "ollama", Basis.MODEL),
        Endpoint("/api/embeddings", "ollama", Basis.MODEL),
        Endpoint("/api/show", "ollama", Basis.MODEL),
    )
    payload = Line
    notable = (b"eval_count", b"error", b"tool_calls")
    stream_type = NDJSON
    keep_alive = b" "  # its SDKs parse every line, even a blank one, but JSON may begin with spaces
    headers = ()
    limit_paths = (("options", "num_predict"),)

    def tools(self, body: Json) -> dict[str, Json | None]:
        functions = (as_object(tool.get("function")) for tool in objects(body.get("tools")))
        return schemas(functions, "parameters")

    def output_schema(self, body: Json) -> Json | None:
        wanted = body.get("format")
        return ANY_OBJECT if wanted == "json" else as_object(wanted) or None

    def error_body(self, status: int, code: str, message: str) -> Json:
        return {"error": message, "code": code}

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return encode(self.error_body(status, code, message))


def only_loads(body: Json) -> Json | None:
    """A request with no prompt loads or unloads a model, as `ollama run` does. This answers one."""
    if not body.get("model") or any(map(body.get, ("messages", "prompt", "images"))):
        return None
    reason = "unload" if body.get("keep_alive") in (0, "0", "0s") else "load"
    nothing = {"response": "", "message": {"role": "assistant", "content": ""}}
    return {"model": body["model"], **nothing, "done": True, "done_reason": reason}
