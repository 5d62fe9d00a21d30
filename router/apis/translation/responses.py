"""OpenAI's Responses, as a client's API and as a target's."""

import re
from typing import Any, Literal

import msgspec

from ...wire import Json, RequestError, decode
from ..api import ANY_OBJECT, TRANSLATED, at, json_text, objects
from ..deltas import StopReason, Usage
from ..responses import Responses, declared_tools
from ..sse import sse_event
from .chat import function, named_schema, read_format
from .request import (
    Media,
    Part,
    Request,
    Tool,
    ToolResult,
    ToolUse,
    Turn,
    Untranslatable,
    content_of,
    effort_of,
    given,
    parsed,
    readable,
    refuse_fields,
    required,
    safe_name,
    sampling_of,
    shown,
    text_of,
    with_error_mark,
)
from .writer import OutputBlock, ReplyWriter

FREE_FORM: Json = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
}
"""The parameters of the function that stands for a custom tool, whose input is not JSON."""
CALL_TYPES = {"custom": "custom_tool_call", "tool_search": "tool_search_call"}
ID_STARTS = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
LEFT_BEHIND = ("additional_tools", "web_search_call")
_INPUT_BEGINS = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4})*+', re.ASCII
)


class ContentPart(msgspec.Struct):
    type: str = "input_text"
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None


class Item(msgspec.Struct):
    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ContentPart] | None = None
    summary: list[ContentPart] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    namespace: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None
    output: str | list[ContentPart] | Json | None = None
    tools: list[Json] | None = None


class Grammar(msgspec.Struct):
    syntax: str = ""
    definition: str = ""


class Declaration(msgspec.Struct):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Grammar | None = None
    execution: str | None = None


class Reasoning(msgspec.Struct):
    effort: str | None = None


class Body(msgspec.Struct):
    input: str | list[Item] = []
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    parallel_tool_calls: bool | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    reasoning: Reasoning | None = None


def read_request(fields: Json) -> Request:
    refuse_fields(fields, "previous_response_id", "conversation", "prompt")
    refuse_fields(fields, "background", "top_logprobs")
    body = parsed(fields, Body)
    items = [Item(role="user", content=body.input)] if isinstance(body.input, str) else body.input
    tools, absent = _tools(fields)
    request = Request(
        [Turn("system", [body.instructions or ""]), *map(_turn, items)],
        tools,
        parallel_calls=body.parallel_tool_calls,
        max_tokens=body.max_output_tokens,
        sampling=sampling_of(body),
        effort=effort_of((body.reasoning or Reasoning()).effort),
        schema=Responses().output_schema(fields),
    )
    read_format(request, at(fields, "text", "format", "type"), at(fields, "text", "format"))
    if isinstance(choice := body.tool_choice, dict):
        allowed = objects(choice.get("tools", [choice]))
        names = [_flat(t.get("namespace"), t.get("name") or t.get("type")) for t in allowed]
        request.choose_tools("auto" if choice.get("mode") == "auto" else "required", names, absent)
    else:
        request.choose_tools(choice, None, absent)
    return request


def _flat(namespace: Any, name: Any) -> str:
    """The name of a tool for an API that has no namespaces."""
    is_default = namespace in (None, "", "functions")
    return safe_name(f"{name}" if is_default else f"{namespace}__{name}")


def _tools(fields: Json) -> tuple[list[Tool], list[str]]:
    """Those that the client runs, and the types of the built-in ones."""
    tools: dict[str, Tool] = {}
    absent = []
    for namespace, declaration in declared_tools(fields):
        tool = parsed(declaration, Declaration)
        description, schema = tool.description, tool.parameters
        if tool.type == "tool_search":
            if tool.execution != "client":  # there is nothing to find, since every tool is sent
                continue
            tool.name = tool.type
        elif tool.type == "custom":
            schema, grammar = FREE_FORM, tool.format or Grammar()
            description = f"{description or ''}\n\nPut the tool's input in the `input` string."
            if rules := grammar.definition:
                description += f" It must follow this {grammar.syntax} grammar:\n{rules}"
        elif tool.type != "function":
            absent.append(tool.type)
            continue
        name = _flat(namespace, required(tool.name, "the `name` of a tool"))
        declared = given(type=CALL_TYPES.get(tool.type), name=tool.name, namespace=namespace)
        if name in tools and tools[name].declared != declared:
            raise Untranslatable(f"two of its tools would both be called {shown(name)}")
        tools[name] = Tool(name, description, schema, tool.strict, declared)
    return [*tools.values()], absent


def _turn(item: Item) -> Turn:
    match item.type or ("message" if item.role or item.content else "item_reference"):
        case "message":
            role = required(item.role, "the `role` of a message")
            return Turn("system" if role == "developer" else role, _parts(item.content))
        case "reasoning":
            text = text_of(_parts(item.content or item.summary))
            return Turn("assistant", reasoning=readable(text, item.encrypted_content))
        case "function_call" | "custom_tool_call" | "tool_search_call":
            name = "tool_search" if item.type == "tool_search_call" else item.name
            name = _flat(item.namespace, required(name, "the `name` of a tool call"))
            arguments = {"input": item.input} if item.type == "custom_tool_call" else item.arguments
            return Turn(
                "assistant", calls=[ToolUse(item.call_id, name, json_text(arguments or {}))]
            )
        case "function_call_output" | "custom_tool_call_output":
            return Turn("user", results=[ToolResult(item.call_id, _parts(item.output))])
        case "tool_search_output":
            found = declared_tools({"tools": item.tools})
            names = ", ".join(_flat(namespace, tool.get("name")) for namespace, tool in found)
            text = f"These tools are now available: {names}" if names else "No tool was found."
            return Turn("user", results=[ToolResult(item.call_id, [text])])
        case kind if kind not in LEFT_BEHIND:
            raise Untranslatable(f"it has an item of type {shown(kind)}")
    return Turn("user")


def _parts(content: str | list[ContentPart] | Json | None) -> list[Part]:
    return [*map(_part, content)] if isinstance(content, list) else [json_text(content or "")]


def _part(part: ContentPart) -> Part:
    if part.type.endswith("text") or part.refusal:
        return part.refusal or required(part.text, "the `text` of a text part")
    if part.image_url:
        return Media("image", part.image_url)
    if url := part.file_data or part.file_url:
        return Media("file", url, part.filename)
    if part.type in ("input_image", "input_file"):
        raise Untranslatable("it names a file that its provider stores")
    raise Untranslatable(f"it has content of type {shown(part.type)}")


def write_request(request: Request, model: str, streamed: bool) -> Json:
    system, turns = request.split_system()
    body: Json = given(
        model=model,
        instructions=system,
        input=[item for turn in turns for item in _items(turn)],
        max_output_tokens=request.max_tokens,
        temperature=request.sampling.get("temperature"),
        top_p=request.sampling.get("top_p"),
        reasoning=request.effort and {"effort": request.effort, "summary": "auto"},
        store=False,
        stream=streamed,
    )
    if request.tools:
        forced = request.forced_tool and {"type": "function", "name": request.forced_tool}
        body |= given(
            tools=[{"type": "function", "strict": False} | function(t) for t in request.tools],
            tool_choice=forced or request.tool_choice,
            parallel_tool_calls=request.parallel_calls,
        )
    if request.schema is ANY_OBJECT:
        body["text"] = {"format": {"type": "json_object"}}
    elif request.schema:
        body["text"] = {"format": {"type": "json_schema", "strict": False} | named_schema(request)}
    return body


def _items(turn: Turn) -> list[Json]:
    items: list[Json] = []
    for result in turn.results:
        parts, call_id = with_error_mark(result), safe_name(result.call_id or "")
        output = content_of(parts, _written_part)
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    if turn.parts:
        said = turn.role == "assistant"
        content = [_output_text(text_of(turn.parts))] if said else [*map(_written_part, turn.parts)]
        items.append({"type": "message", "role": turn.role, "content": content})
    for call in turn.calls:
        named = {"type": "function_call", "call_id": safe_name(call.id or ""), "name": call.name}
        items.append(named | {"arguments": call.arguments})
    return items


def _written_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    return {"type": "input_file"} | part.as_file()


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _summary_text(text: str) -> Json:
    return {"type": "summary_text", "text": text}


class FreeFormInput:
    """Takes a custom tool's input out of the arguments of its function, as they arrive."""

    def __init__(self) -> None:
        self._held, self._inside, self._ended = "", False, False

    def feed(self, piece: str) -> str:
        if self._ended:
            return ""
        self._held += piece
        if not self._inside and (found := _INPUT_BEGINS.match(self._held)):
            self._held, self._inside = self._held[found.end() :], True
        whole = _WHOLE_CHARACTERS.match(self._held) if self._inside else None
        text, self._held = (whole[0], self._held[whole.end() :]) if whole else ("", self._held)
        self._ended = len(self._held) > 64 or (self._inside and self._held.startswith('"'))
        try:
            return str(decode(f'"{text}"'.encode()))
        except RequestError:
            self._ended = True
            return ""


class Writer(ReplyWriter):
    def begin(self) -> bytes:
        self._sequence = -1
        self._inputs: dict[int, FreeFormInput] = {}
        response = self._response("in_progress", [])
        created = self._event("created", response=response)
        return created + self._event("in_progress", response=response)

    def open(self, block: OutputBlock) -> bytes:
        added = self._event("output_item.added", output_index=block.index, item=self._item(block))
        if block.kind != "call":
            return added + self._part(block, "added")
        if _item_type(block) == "custom_tool_call":
            self._inputs[block.index] = FreeFormInput()
        return added

    def extend(self, block: OutputBlock, piece: str) -> bytes:
        match _item_type(block):
            case "message":
                return self._about(block, "output_text.delta", delta=piece, logprobs=[])
            case "reasoning":
                return self._about(block, "reasoning_summary_text.delta", delta=piece)
            case "function_call":
                return self._about(block, "function_call_arguments.delta", delta=piece)
            case "custom_tool_call" if text := self._inputs[block.index].feed(piece):
                return self._about(block, "custom_tool_call_input.delta", delta=text)
        return b""

    def close(self, block: OutputBlock) -> bytes:
        item, text, events = self._item(block), block.text, b""
        match item["type"]:
            case "message":
                events = self._about(block, "output_text.done", text=text, logprobs=[])
                events += self._part(block, "done")
            case "reasoning":
                events = self._about(block, "reasoning_summary_text.done", text=text)
                events += self._part(block, "done")
            case "function_call":
                done = {"name": block.name, "arguments": item["arguments"]}
                events = self._about(block, "function_call_arguments.done", **done)
            case "custom_tool_call":
                events = self._about(block, "custom_tool_call_input.done", input=item["input"])
        return events + self._event("output_item.done", output_index=block.index, item=item)

    def end(self, stop: StopReason, usage: Usage) -> bytes:
        response = self.whole(stop, usage)
        return self._event(response["status"], response=response)

    def whole(self, stop: StopReason, usage: Usage) -> Json:
        status = "incomplete" if stop in INCOMPLETE else "completed"
        prompt, output = usage.input_tokens or 0, usage.output_tokens or 0
        return self._response(status, [*map(self._item, self.blocks)]) | {
            "incomplete_details": {"reason": INCOMPLETE[stop]} if stop in INCOMPLETE else None,
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens or 0,
                    "cache_write_tokens": usage.cache_write_tokens or 0,
                },
                "output_tokens": output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
                "total_tokens": prompt + output,
            },
        }

    def _response(self, status: str, output: list[Json]) -> Json:
        return {
            "id": f"resp_{self.client.id}",
            "object": "response",
            "created_at": int(self.client.created),
            "status": status,
            "model": self.client.model,
            "output": output,
            "error": None,
            "store": False,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }

    def _item(self, block: OutputBlock) -> Json:
        kind, text, done = _item_type(block), block.text, not block.is_open
        item = {"id": self._item_id(block), "type": kind}
        if kind == "reasoning":
            return item | {"summary": [_summary_text(text)] * done, "encrypted_content": TRANSLATED}
        item["status"] = "completed" if done else "in_progress"
        if kind == "message":
            return item | {"role": "assistant", "content": [_output_text(text)] * done}
        item["call_id"] = block.id
        if kind == "tool_search_call":
            return item | {"execution": "client", "arguments": block.arguments() or {}}
        item |= {"name": block.name} | block.declared
        if kind == "function_call":
            return item | {"arguments": text or "{}" * done}
        values = [*(block.arguments() or {}).values()]  # a model may have misnamed the parameter
        return item | {"input": values[0] if [*map(type, values)] == [str] else text}

    def _item_id(self, block: OutputBlock) -> str:
        return f"{ID_STARTS.get(_item_type(block), 'tsc')}_{self.client.id}{block.index}"

    def _part(self, block: OutputBlock, step: str) -> bytes:
        if block.kind == "text":
            return self._about(block, f"content_part.{step}", part=_output_text(block.text))
        return self._about(block, f"reasoning_summary_part.{step}", part=_summary_text(block.text))

    def _about(self, block: OutputBlock, kind: str, **fields: Any) -> bytes:
        if block.kind != "call":
            fields["content_index" if block.kind == "text" else "summary_index"] = 0
        return self._event(kind, item_id=self._item_id(block), output_index=block.index, **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        self._sequence += 1
        name = f"response.{kind}"
        return sse_event({"type": name, "sequence_number": self._sequence, **fields}, name)


def _item_type(block: OutputBlock) -> str:
    if block.kind == "call":
        return str(block.declared.get("type", "function_call"))
    return "message" if block.kind == "text" else "reasoning"
