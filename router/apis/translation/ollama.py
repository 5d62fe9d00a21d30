"""Ollama's own API, as a client's API."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

import msgspec

from ...wire import Json, encode
from ..deltas import StopReason, Usage
from ..ollama import Ollama
from .chat import Declaration, MessageCall
from .request import (
    Media,
    Part,
    Request,
    ToolResult,
    Turn,
    Untranslatable,
    effort_of,
    given,
    parsed,
    readable,
    refuse_fields,
    sampling_of,
)
from .writer import OutputBlock, ReplyWriter

IMAGE_TYPES = {"iVBOR": "png", "R0lGO": "gif", "UklGR": "webp"}
"""By how the base64 begins, since Ollama's images have no media type. The rest are JPEG."""


class Message(msgspec.Struct):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    images: list[str] | None = None
    thinking: str | None = None
    tool_calls: list[MessageCall] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class Options(msgspec.Struct):
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    num_predict: int | None = None
    stop: list[str] | None = None


class Body(msgspec.Struct):
    messages: list[Message] | None = None
    system: str | None = None
    prompt: str | None = None
    images: list[str] | None = None
    tools: list[Declaration] | None = None
    options: Options | None = None
    think: bool | str | None = None
    format: Literal["", "json"] | Json | None = None


def read_request(fields: Json) -> Request:
    body = parsed(fields, Body)
    refuse_fields(fields, "raw", "template", "suffix", "context", "logprobs")
    if not (body.messages or body.prompt or body.images):
        raise Untranslatable("it has no prompt, which asks Ollama to load or unload a model")
    prompt = [Message("system", body.system), Message("user", body.prompt, body.images)]
    options, think = body.options or Options(), body.think
    request = Request(
        [*map(_turn, body.messages or prompt)],
        [tool.function.tool() for tool in body.tools or () if tool.function],
        max_tokens=options.num_predict if (options.num_predict or 0) > 0 else None,
        stop=options.stop,
        sampling=sampling_of(options),
        effort=effort_of({True: "medium", False: "none"}[think] if type(think) is bool else think),
        hides_reasoning=think is False,
        schema=Ollama().output_schema(fields),
    )
    request.choose_tools(None, None, [tool.type for tool in body.tools or () if not tool.function])
    return request


def _turn(message: Message) -> Turn:
    parts: list[Part] = [message.content or "", *map(_image, message.images or ())]
    if message.role == "tool":
        return Turn(
            "user", results=[ToolResult(message.tool_call_id, parts, name=message.tool_name)]
        )
    calls = [call.use() for call in message.tool_calls or ()]
    return Turn(message.role, parts, readable(message.thinking, None), calls)


def _image(data: str) -> Media:
    return Media("image", f"data:image/{IMAGE_TYPES.get(data[:5], 'jpeg')};base64,{data}")


class Writer(ReplyWriter):
    def extend(self, block: OutputBlock, piece: str) -> bytes:
        if block.kind == "call":
            return b""
        return encode(self._line(piece) if block.kind == "text" else self._line(thinking=piece))

    def close(self, block: OutputBlock) -> bytes:
        usable = block.kind == "call" and block.arguments() is not None
        return encode(self._line(calls=[block])) if usable else b""

    def end(self, stop: StopReason, usage: Usage) -> bytes:
        self.usable_calls(stop)
        return encode(self._line() | _ending(stop, usage))

    def whole(self, stop: StopReason, usage: Usage) -> Json:
        line = self._line(self.joined("text"), self.joined("reasoning"), self.usable_calls(stop))
        return line | _ending(stop, usage)

    @cached_property
    def _envelope(self) -> Json:
        created = datetime.fromtimestamp(self.client.created, UTC)
        return {"model": self.client.model, "created_at": created, "done": False}

    def _line(
        self, text: str = "", thinking: str = "", calls: list[OutputBlock] | None = None
    ) -> Json:
        if self.client.endpoint.path == "/api/generate":
            return self._envelope | given(response=text, thinking=thinking or None)
        made = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments()}}
            for call in calls or ()
        ]
        extras = given(thinking=thinking or None, tool_calls=made or None)
        return self._envelope | {"message": {"role": "assistant", "content": text} | extras}


def _ending(stop: StopReason, usage: Usage) -> Json:
    counts = given(prompt_eval_count=usage.input_tokens, eval_count=usage.output_tokens)
    return {"done": True, "done_reason": "length" if stop == "length" else "stop"} | counts
