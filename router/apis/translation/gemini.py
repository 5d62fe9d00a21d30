"""Google's Gemini API, as a client's API."""

from typing import Literal

import msgspec

from ...wire import Json
from ..deltas import StopReason, Usage
from ..gemini import Gemini, camel
from ..sse import sse_event
from .messages import read_conversation
from .request import (
    Request,
    Untranslatable,
    effort_of,
    given,
    parsed,
    refuse_fields,
    sampling_of,
    shown,
)
from .writer import OutputBlock, ReplyWriter

FINISH_REASONS = {"end": "STOP", "tools": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
TOOL_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}


class Part(msgspec.Struct, rename="camel"):
    text: str | None = None
    function_call: Json | None = None
    function_response: Json | None = None


class Content(msgspec.Struct):
    role: Literal["", "user", "model", "system", "function", "tool"] | None = None
    parts: list[Part] | Part = []


class Tools(msgspec.Struct, rename="camel"):
    function_declarations: list[Json] | Json | None = None


class Body(msgspec.Struct, rename="camel"):
    contents: list[Content] | Content
    system_instruction: Content | str | None = None
    tools: list[Tools] | Tools | None = None
    tool_config: Json | None = None
    generation_config: Json | None = None


class GenerationConfig(msgspec.Struct, rename="camel"):
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    max_output_tokens: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: list[str] | None = None
    candidate_count: int = 1
    response_mime_type: str = "text/plain"
    response_modalities: list[str] = []


class Thinking(msgspec.Struct, rename="camel"):
    include_thoughts: bool = True
    thinking_level: str | None = None
    thinking_budget: int | None = None


class Calling(msgspec.Struct, rename="camel"):
    mode: str = ""
    allowed_function_names: list[str] | None = None


def read_request(fields: Json) -> Request:
    fields = camel(fields)
    body = parsed(fields, Body)
    settings = camel(body.generation_config)
    config = parsed(settings, GenerationConfig)
    thinking = parsed(camel(settings.get("thinkingConfig")), Thinking)
    calling = parsed(camel(camel(body.tool_config).get("functionCallingConfig")), Calling)
    refuse_fields(fields | settings, "cachedContent", "responseLogprobs")
    if calling.mode.upper() not in ("", "MODE_UNSPECIFIED", *TOOL_CHOICES):
        raise Untranslatable(f"its mode of calling functions is {shown(calling.mode)}")
    if config.candidate_count > 1:
        raise Untranslatable("it asks for several candidates")
    if config.response_mime_type not in ("text/plain", "application/json") or any(
        modality.upper() != "TEXT" for modality in config.response_modalities
    ):
        raise Untranslatable("it asks for a reply that is neither text nor JSON")

    request = read_conversation(Gemini().conversation(fields))
    request.choose_tools(TOOL_CHOICES.get(calling.mode.upper()), calling.allowed_function_names, [])
    request.stop = config.stop_sequences
    request.sampling = sampling_of(config)
    request.effort = effort_of(thinking.thinking_level, thinking.thinking_budget)
    request.hides_reasoning = not thinking.include_thoughts
    request.schema = Gemini().output_schema(fields)
    return request


class Writer(ReplyWriter):
    def extend(self, block: OutputBlock, piece: str) -> bytes:
        return b"" if block.kind == "call" else sse_event(self._reply([_text(block.kind, piece)]))

    def close(self, block: OutputBlock) -> bytes:
        parts = _parts(block) if block.kind == "call" else []
        return sse_event(self._reply(parts)) if parts else b""

    def end(self, stop: StopReason, usage: Usage) -> bytes:
        return sse_event(self._last([], stop, usage))

    def whole(self, stop: StopReason, usage: Usage) -> Json | list[Json]:
        reply = self._last([part for block in self.blocks for part in _parts(block)], stop, usage)
        return [reply] if self.client.endpoint.streams else reply

    def _last(self, parts: list[Json], stop: StopReason, usage: Usage) -> Json:
        broken = stop == "tools" and not all(map(_parts, self.blocks))
        reason = "MALFORMED_FUNCTION_CALL" if broken else FINISH_REASONS[stop]
        prompt, output = usage.input_tokens or 0, usage.output_tokens or 0
        counts = given(
            promptTokenCount=prompt,
            cachedContentTokenCount=usage.cached_tokens,
            candidatesTokenCount=max(output - (usage.reasoning_tokens or 0), 0),
            thoughtsTokenCount=usage.reasoning_tokens,
            totalTokenCount=prompt + output,
        )
        return self._reply(parts or [{"text": ""}], reason) | {"usageMetadata": counts}

    def _reply(self, parts: list[Json], reason: str | None = None) -> Json:
        candidate = given(content={"role": "model", "parts": parts}, finishReason=reason, index=0)
        return {
            "candidates": [candidate],
            "modelVersion": self.client.model,
            "responseId": self.client.id,
        }


def _text(kind: Literal["text", "reasoning"], text: str) -> Json:
    return {"text": text} if kind == "text" else {"text": text, "thought": True}


def _parts(block: OutputBlock) -> list[Json]:
    if block.kind != "call":
        return [_text(block.kind, block.text)]
    if (arguments := block.arguments()) is None:
        return []
    return [{"functionCall": {"id": block.id, "name": block.name, "args": arguments}}]
