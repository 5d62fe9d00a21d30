"""Anthropic's Messages, as a client's API and as a target's."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from ...wire import Json
from ..api import ANY_OBJECT, TRANSLATED, json_text
from ..deltas import StopReason, Usage
from ..messages import Messages
from ..sse import sse_event
from .chat import Function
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
    effort_of,
    given,
    parsed,
    readable,
    refuse_fields,
    required,
    safe_name,
    sampling_of,
    shown,
)
from .writer import OutputBlock, ReplyWriter, json_object

DEFAULT_MAX_TOKENS = 8192
STOPS = {"end": "end_turn", "length": "max_tokens", "tools": "tool_use", "refusal": "refusal"}
DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
SAMPLING = ("temperature", "top_p")
TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
BILLING_HEADER = "x-anthropic-billing-header:"
"""Claude Code's first system block. It varies, which would defeat a prefix cache."""
REMINDER = "<system-reminder>"
LEFT_BEHIND = ("redacted_thinking", "web_search_tool_result", "tool_addition", "tool_removal")


class MediaSource(msgspec.Struct):
    type: str
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    content: "str | list[ContentBlock] | None" = None


class Declaration(msgspec.Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    definition: "Declaration | None" = None


class ContentBlock(msgspec.Struct, gc=False):
    type: str
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: "str | list[ContentBlock] | Json | None" = None
    is_error: bool | None = None
    status: str | None = None
    source: MediaSource | str | None = None
    title: str | None = None
    tool_name: str | None = None
    tool: Declaration | None = None


class Message(msgspec.Struct):
    role: Role
    content: str | list[ContentBlock]


class ToolChoice(msgspec.Struct):
    type: Literal["auto", "none", "any", "tool"] | None
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(msgspec.Struct):
    type: str = ""
    budget_tokens: int | None = None


class OutputConfig(msgspec.Struct):
    effort: str | None = None


class Body(msgspec.Struct):
    messages: list[Message]
    system: str | list[ContentBlock] | None = None
    tools: list[Declaration] | None = None
    tool_choice: ToolChoice | None = None
    max_tokens: int | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None


def read_request(fields: Json) -> Request:
    request = read_conversation(fields)
    if request.turns[-1].role == "assistant" and any(request.turns[-1].parts):
        raise Untranslatable("it ends with the start of a reply, for the model to continue")
    return request


def read_conversation(fields: Json) -> Request:
    body = parsed(fields, Body)
    refuse_fields(fields, "container", "mcp_servers")
    system = [p for p in _parts(body.system) if not str(p).startswith(BILLING_HEADER)]
    thinking, choice = body.thinking or Thinking(), body.tool_choice or ToolChoice(None)
    effort = effort_of((body.output_config or OutputConfig()).effort, thinking.budget_tokens)
    tools, absent = _tools(body)
    request = Request(
        [Turn("system", system), *_turns(body.messages)],
        tools,
        parallel_calls=False if choice.disable_parallel_tool_use else None,
        max_tokens=body.max_tokens,
        stop=body.stop_sequences,
        sampling=sampling_of(body),
        effort="none" if thinking.type == "disabled" else effort,
        hides_reasoning=thinking.type == "disabled",
        schema=Messages().output_schema(fields),
    )
    names = [required(choice.name, "the `name` in tool_choice")] if choice.type == "tool" else None
    request.choose_tools(TOOL_CHOICES.get(choice.type or ""), names, absent)
    return request


def _tools(body: Body) -> tuple[list[Tool], list[str]]:
    """Those that the model may call by now, and the types of the built-in ones."""
    known = {tool.name or tool.type: tool for tool in body.tools or ()}
    searches = {name for name, tool in known.items() if str(tool.type).startswith("tool_search")}
    loaded = {name: None for name, tool in known.items() if searches or not tool.defer_loading}
    for message in body.messages:
        for block in () if isinstance(message.content, str) else message.content:
            if isinstance(block.content, list):
                loaded |= {inner.tool_name: None for inner in block.content if inner.tool_name}
            elif block.tool and block.type == "tool_removal":
                loaded.pop(block.tool.name, None)
            elif block.tool:
                added = block.tool.definition or known.get(block.tool.name, block.tool)
                known[added.name], loaded[added.name] = added, None
    tools, absent = [], []
    for tool in (known[name] for name in loaded if name in known and name not in searches):
        if tool.type in (None, "custom"):
            name = required(tool.name, "the `name` of a tool")
            tools.append(Function(name, tool.description, tool.input_schema, tool.strict).tool())
        else:
            absent.append(str(tool.type))
    return tools, absent


def _turns(messages: list[Message]) -> Iterator[Turn]:
    for message in messages:
        if isinstance(content := message.content, str):
            yield Turn(message.role, [content])
            continue
        for block in content:
            if block.type == "tool_use":
                name = safe_name(required(block.name, "the `name` of a tool call"))
                call = ToolUse(block.id, name, json_text(block.input or {}))
                yield Turn("assistant", calls=[call])
            elif block.type == "tool_result":
                failed = block.is_error or block.status == "failed"
                result = ToolResult(block.tool_use_id, _parts(block.content), failed, block.name)
                yield Turn("user", results=[result])
            elif block.type == "thinking":
                yield Turn("assistant", reasoning=readable(block.thinking, block.signature))
            elif block.type not in LEFT_BEHIND and block.name != "web_search":
                is_note = content[0].type == "tool_result" and str(block.text).startswith(REMINDER)
                yield Turn("system" if is_note else message.role, _parts([block]))


def _parts(content: str | list[ContentBlock] | Json | None) -> list[Part]:
    if not isinstance(content, list):
        return [json_text(content)] if content else []
    parts: list[Part] = []
    for block in content:
        if block.type == "text":
            parts.append(required(block.text, "the `text` of a text block"))
        elif block.type == "tool_reference":
            parts.append(f"The tool {block.tool_name} is now available.")
        elif block.type == "search_result":
            parts += [f"{block.title} ({block.source})", *_parts(block.content)]
        elif block.type in ("image", "document"):
            source = block.source if isinstance(block.source, MediaSource) else None
            parts += _attached(block, required(source, f"the `source` of the {block.type}"))
        else:
            raise Untranslatable(f"it has content of type {shown(block.type)}")
    return parts


def _attached(block: ContentBlock, source: MediaSource) -> list[Part]:
    kind: Literal["image", "file"] = "image" if block.type == "image" else "file"
    if source.type in ("text", "content"):
        return [block.title or "", *_parts(source.data or source.content)]
    if source.type == "url":
        return [Media(kind, required(source.url, "the `url` of a source"))]
    if source.type != "base64":
        raise Untranslatable("it names a file that its provider stores")
    media_type = required(source.media_type, "the media type of an attachment")
    data = required(source.data, "the `data` of an attachment")
    if "-" in data or "_" in data:  # Google's SDK writes the URL-safe alphabet
        data = data.replace("-", "+").replace("_", "/")
    if kind == "image" or media_type == "application/pdf":
        return [Media(kind, f"data:{media_type};base64,{data}", block.title)]
    if media_type.startswith("text/"):
        with suppress(ValueError):
            return [base64.b64decode(data).decode()]
    raise Untranslatable(f"it has an attachment of type {shown(media_type)}")


def write_request(request: Request, model: str, streamed: bool) -> Json:
    system, turns = request.split_system()
    body: Json = given(
        model=model,
        system=system,
        messages=[{"role": t.role, "content": blocks} for t in turns if (blocks := _blocks(t))],
        max_tokens=request.max_tokens or DEFAULT_MAX_TOKENS,
        stop_sequences=request.stop or None,
        stream=streamed,
    )
    if request.tools:
        body["tools"] = [*map(_declaration, request.tools)]
        body["tool_choice"] = _tool_choice(request)
    effort = None if request.effort == "none" else request.effort
    wanted = request.schema and {"type": "json_schema", "schema": request.schema}
    if config := given(effort=effort, format=wanted):
        body["output_config"] = config
    if effort and request.tool_choice != "required":  # it cannot think and be made to call a tool
        return body | {"thinking": {"type": "adaptive"}}
    return body | {k: min(v, 1) for k, v in request.sampling.items() if k in SAMPLING}


def _declaration(tool: Tool) -> Json:
    schema = ANY_OBJECT | (tool.schema or NO_PARAMETERS)
    strict = tool.strict or None
    return given(name=tool.name, description=tool.description, input_schema=schema, strict=strict)


def _tool_choice(request: Request) -> Json:
    mode = request.tool_choice or "auto"
    return given(
        type="tool" if request.forced_tool else "any" if mode == "required" else mode,
        name=request.forced_tool,
        disable_parallel_tool_use=(request.parallel_calls is False and mode != "none") or None,
    )


def _blocks(turn: Turn) -> list[Json]:
    blocks = [
        given(
            type="tool_result",
            tool_use_id=safe_name(result.call_id or ""),
            content=_written(result.parts) or None,
            is_error=result.is_error or None,
        )
        for result in turn.results
    ]
    blocks += _written(turn.parts)
    for call in turn.calls:
        arguments = json_object(call.arguments)
        if arguments is None:  # a weaker model's mistake, which must not end the conversation
            arguments = {"INVALID_JSON": call.arguments}
        blocks.append(_tool_use(safe_name(call.id or ""), call.name, arguments))
    return blocks


def _tool_use(call_id: str, name: str, arguments: Json | None) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _written(parts: list[Part]) -> list[Json]:
    return [
        {"type": "text", "text": part} if isinstance(part, str) else _attachment(part)
        for part in parts
        if not isinstance(part, str) or part.strip()
    ]


def _attachment(media: Media) -> Json:
    source = {"type": "url", "url": media.url}
    if media.url.startswith("data:"):
        header, _, data = media.url.removeprefix("data:").partition(",")
        source = {"type": "base64", "media_type": header.partition(";")[0], "data": data}
    return {"type": "image" if media.kind == "image" else "document", "source": source}


class Writer(ReplyWriter):
    valid_id = re.compile("[a-zA-Z0-9_-]+")

    def begin(self) -> bytes:
        self._current, self._waiting = 0, defaultdict[int, list[bytes]](list)
        return _event("message_start", message=self._message([], None, Usage()))

    def open(self, block: OutputBlock) -> bytes:
        return self._in_turn(block, "start", content_block=_content(block))

    def extend(self, block: OutputBlock, piece: str) -> bytes:
        kind, field = DELTAS[block.kind]
        return self._in_turn(block, "delta", delta={"type": kind, field: piece})

    def close(self, block: OutputBlock) -> bytes:
        if block.kind == "reasoning":
            signature = {"type": "signature_delta", "signature": TRANSLATED}
            self._waiting[block.index].append(_about(block, "delta", delta=signature))
        return self._in_turn(block, "stop")

    def _in_turn(self, block: OutputBlock, step: str, **fields: Any) -> bytes:
        """Blocks may not overlap, so of interleaved calls each waits for the one before it."""
        self._waiting[block.index].append(_about(block, step, **fields))
        events = self._waiting.pop(self._current, [])
        while self._current < len(self.blocks) and not self.blocks[self._current].is_open:
            self._current += 1
            events += self._waiting.pop(self._current, [])
        return b"".join(events)

    def end(self, stop: StopReason, usage: Usage) -> bytes:
        delta = {"stop_reason": STOPS[stop], "stop_sequence": None}
        return _event("message_delta", delta=delta, usage=_usage(usage)) + _event("message_stop")

    def whole(self, stop: StopReason, usage: Usage) -> Json:
        usable = {block.index for block in self.usable_calls(stop)}
        content = [_content(b) for b in self.blocks if b.kind != "call" or b.index in usable]
        return self._message(content, STOPS[stop], usage)

    def _message(self, content: list[Json], stop_reason: str | None, usage: Usage) -> Json:
        return {
            "id": f"msg_{self.client.id}",
            "type": "message",
            "role": "assistant",
            "model": self.client.model,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _event(kind: str, **fields: Any) -> bytes:
    return sse_event({"type": kind, **fields}, kind)


def _about(block: OutputBlock, step: str, **fields: Any) -> bytes:
    return _event(f"content_block_{step}", index=block.index, **fields)


def _content(block: OutputBlock) -> Json:
    if block.kind == "call":
        return _tool_use(block.id, block.name, block.arguments())
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    signature = TRANSLATED if block.pieces else ""
    return {"type": "thinking", "thinking": block.text, "signature": signature}


def _usage(usage: Usage) -> Json:
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return {
        "input_tokens": max((usage.input_tokens or 0) - read - written, 0),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": usage.output_tokens or 0,
    }
