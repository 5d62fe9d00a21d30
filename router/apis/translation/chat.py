"""Chat completions, as a client's API and as a target's."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from ...wire import Json
from ..api import ANY_OBJECT, at, json_text, objects
from ..chat import Chat
from ..deltas import StopReason, Usage
from ..sse import sse_event
from .request import (
    NO_PARAMETERS,
    Media,
    Part,
    Request,
    Role,
    Tool,
    ToolResult,
    ToolUse,
    Turn,
    Untranslatable,
    content_of,
    effort_of,
    given,
    media_of,
    parsed,
    refuse_fields,
    required,
    safe_name,
    sampling_of,
    shown,
    text_of,
    with_error_mark,
)
from .writer import OutputBlock, ReplyWriter

STOPS = {"end": "stop", "length": "length", "tools": "tool_calls", "refusal": "content_filter"}
REFUSES_MAX_TOKENS = re.compile(r"gpt-[5-9]|o\d")
"""OpenAI's reasoning models take only `max_completion_tokens`, which Ollama ignores."""


class ImageUrl(msgspec.Struct):
    url: str


class File(msgspec.Struct):
    file_data: str | None = None
    filename: str | None = None


class ContentPart(msgspec.Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None
    file: File | None = None


class Called(msgspec.Struct):
    name: str
    arguments: str | Json | None = None


class MessageCall(msgspec.Struct):
    id: str | None = None
    function: Called | None = None

    def use(self) -> ToolUse:
        if not (called := self.function):
            raise Untranslatable("it has a call to a tool that is not a function")
        return ToolUse(self.id, safe_name(called.name), json_text(called.arguments or {}))


class Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[MessageCall] | None = None
    tool_call_id: str | None = None


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    def tool(self) -> Tool:
        name = safe_name(self.name)
        return Tool(name, self.description, self.parameters, self.strict, {"name": self.name})


class Declaration(msgspec.Struct):
    type: str = "function"
    function: Function | None = None


class Body(msgspec.Struct):
    messages: list[Message]
    tools: list[Declaration] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    parallel_tool_calls: bool | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    n: int | None = None


def read_request(fields: Json) -> Request:
    body = parsed(fields, Body)
    refuse_fields(fields, "audio", "functions", "logit_bias", "logprobs", "grammar", "json_schema")
    if (body.n or 1) > 1:
        raise Untranslatable("it asks for several choices")
    request = Request(
        [*map(_turn, body.messages)],
        [tool.function.tool() for tool in body.tools or () if tool.function],
        parallel_calls=body.parallel_tool_calls,
        max_tokens=body.max_completion_tokens or body.max_tokens,
        stop=[body.stop] if isinstance(body.stop, str) else body.stop,
        sampling=sampling_of(body),
        effort=effort_of(body.reasoning_effort),
        wants_usage=bool(at(fields, "stream_options", "include_usage")),
        schema=Chat().output_schema(fields),
    )
    wanted = fields.get("response_format")
    read_format(request, at(wanted, "type"), at(wanted, "json_schema"))
    if fields.get("web_search_options") is not None:
        raise Untranslatable("it uses `web_search_options`")
    absent = [tool.type for tool in body.tools or () if not tool.function]
    if isinstance(choice := body.tool_choice, dict):
        allowed = choice.get("allowed_tools") or {"mode": "required", "tools": [choice]}
        names = [str(at(tool, "function", "name")) for tool in objects(at(allowed, "tools"))]
        request.choose_tools("auto" if at(allowed, "mode") == "auto" else "required", names, absent)
    else:
        request.choose_tools(choice, None, absent)
    return request


def read_format(request: Request, kind: Any, details: Any) -> None:
    if kind not in (None, "text") and not request.schema:
        raise Untranslatable(f"it asks for the format {shown(str(kind))}")
    request.schema_details = given(name=at(details, "name"), strict=at(details, "strict"))


def _turn(message: Message) -> Turn:
    content = message.content or message.refusal or ""
    parts: list[Part] = [content] if isinstance(content, str) else [*map(_part, content)]
    if message.role == "function":
        raise Untranslatable("it uses `functions`")
    if message.role == "tool":
        return Turn("user", results=[ToolResult(message.tool_call_id, parts)])
    role: Role = "system" if message.role == "developer" else message.role
    return Turn(role, parts, calls=[call.use() for call in message.tool_calls or ()])


def _part(part: ContentPart) -> Part:
    if part.type in ("text", "refusal"):
        return part.refusal or required(part.text, "the `text` of a text part")
    if part.type == "image_url":
        image = required(part.image_url, "the `image_url` of an image part")
        return Media("image", image if isinstance(image, str) else image.url)
    if part.file and part.file.file_data:
        return Media("file", part.file.file_data, part.file.filename)
    raise Untranslatable(f"it has content of type {shown(part.type)}")


def write_request(request: Request, model: str, streamed: bool) -> Json:
    body: Json = {"model": model, "messages": [*_messages(request.turns)]}
    if request.tools:
        forced = {"type": "function", "function": {"name": request.forced_tool}}
        body |= given(
            tools=[{"type": "function", "function": function(tool)} for tool in request.tools],
            tool_choice=forced if request.forced_tool else request.tool_choice,
            parallel_tool_calls=request.parallel_calls,
        )
    if request.schema is ANY_OBJECT:
        body["response_format"] = {"type": "json_object"}
    elif request.schema:
        body["response_format"] = {"type": "json_schema", "json_schema": named_schema(request)}
    ceiling = "max_completion_tokens" if REFUSES_MAX_TOKENS.match(model) else "max_tokens"
    body |= given(**{ceiling: request.max_tokens}, **request.sampling)
    body |= given(stop=request.stop or None, reasoning_effort=request.effort, stream=streamed)
    return body | Chat().usage_fields(body)


def function(tool: Tool) -> Json:
    schema = tool.schema or NO_PARAMETERS
    strict = tool.strict or None
    return given(name=tool.name, description=tool.description, parameters=schema, strict=strict)


def named_schema(request: Request) -> Json:
    return {"name": "response", "schema": request.schema} | request.schema_details


def _messages(turns: list[Turn]) -> Iterator[Json]:
    """A tool message holds only text, so a result's images follow in a user message."""
    for turn in turns:
        attached: list[Part] = []
        for result in turn.results:
            parts, call_id = with_error_mark(result), result.call_id
            if not isinstance(text := content_of(parts, _written_part), str):
                text = text_of(parts) or "The result is attached to the next message."
                attached += [f"Attached to the result of tool call {call_id}:", *media_of(parts)]
            yield {"role": "tool", "tool_call_id": call_id, "content": text}
        if (parts := attached + turn.parts) or not turn.results:
            message: Json = {"role": turn.role, "content": content_of(parts, _written_part)}
            if turn.reasoning:
                message["reasoning_content"] = "".join(turn.reasoning)
            if calls := turn.calls:
                message["tool_calls"] = [_written_call(c.id, c.name, c.arguments) for c in calls]
            yield message


def _written_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "file", "file": part.as_file()}


def _written_call(call_id: str | None, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


class Writer(ReplyWriter):
    def begin(self) -> bytes:
        self._numbers: dict[int, int] = {}
        return self._chunk({"role": "assistant", "content": ""})

    def open(self, block: OutputBlock) -> bytes:
        if block.kind != "call":
            return b""
        number = self._numbers[block.index] = len(self._numbers)
        call = {"index": number} | _written_call(block.id, block.name, "")
        return self._chunk({"tool_calls": [call]})

    def extend(self, block: OutputBlock, piece: str) -> bytes:
        if block.kind == "call":
            call = {"index": self._numbers[block.index], "function": {"arguments": piece}}
            return self._chunk({"tool_calls": [call]})
        return self._chunk({"content" if block.kind == "text" else "reasoning_content": piece})

    def close(self, block: OutputBlock) -> bytes:
        return b"" if block.pieces else self.extend(block, "{}")

    def end(self, stop: StopReason, usage: Usage) -> bytes:
        events = self._chunk({}, STOPS[stop])
        if self.client.wants_usage:
            events += sse_event(self._envelope("chat.completion.chunk", []) | _usage(usage))
        return events + b"data: [DONE]\n\n"

    def whole(self, stop: StopReason, usage: Usage) -> Json:
        calls = [
            _written_call(b.id, b.name, b.text or "{}") for b in self.blocks if b.kind == "call"
        ]
        message = {"role": "assistant", "content": self.joined("text") or (None if calls else "")}
        extras = given(reasoning_content=self.joined("reasoning") or None, tool_calls=calls or None)
        choice = {"index": 0, "message": message | extras, "finish_reason": STOPS[stop]}
        return self._envelope("chat.completion", [choice]) | _usage(usage)

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse_event(self._envelope("chat.completion.chunk", [choice]))

    def _envelope(self, kind: str, choices: list[Any]) -> Json:
        return {
            "id": f"chatcmpl-{self.client.id}",
            "object": kind,
            "created": int(self.client.created),
            "model": self.client.model,
            "choices": choices,
        }


def _usage(usage: Usage) -> Json:
    prompt, output = usage.input_tokens or 0, usage.output_tokens or 0
    cache = given(cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens)
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return {"usage": counts | given(prompt_tokens_details=cache or None)}
