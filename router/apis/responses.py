"""OpenAI's Responses API, with its stored responses and conversations."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..wire import Json
from .api import (
    ANY_OBJECT,
    Api,
    Basis,
    Drop,
    Endpoint,
    as_object,
    at,
    is_dropped,
    json_text,
    objects,
)
from .deltas import CallPart, Counts, Delta, Issued, Other, Payload, Reasoning, Recap, Stop, Text
from .sse import sse_event

TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
CALL_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
PREAMBLES = (
    "created",
    "queued",
    "in_progress",
    "content_part.",
    "output_text.",
    "keepalive",
    "ping",
)
MAX_NAMESPACE_CHARS = 256
"""Its name is repeated for each of its tools, so it must not be long."""
ENDINGS = ("response.completed", "response.incomplete")


def qualified(namespace: Any, name: str) -> str:
    """The one name by which Turnout knows a tool that may be in a namespace."""
    return f"{namespace}.{name}" if namespace else name


class Part(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class Item(msgspec.Struct):
    type: str = ""
    id: str | None = None
    content: list[Part] | str | None = None
    summary: list[Part] | None = None
    call_id: str | None = None
    namespace: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None

    def outline(self, index: int | None) -> Iterator[Delta]:
        """All but its text, which a stream gives in events of its own."""
        if self.id:
            yield Issued(self.id)
        if self.call_id and self.type.endswith("_call"):
            name = qualified(self.namespace, self.name or self.type.removesuffix("_call"))
            arguments = json_text(self.arguments or self.input or "")
            yield CallPart(index, self.call_id, name, arguments, repeats=True)
        elif self.type != "message":
            yield Other()

    def texts(self) -> Iterator[Delta]:
        parts = [Part(self.content)] if isinstance(self.content, str) else self.content
        for part in parts or self.summary or ():
            if part.refusal:
                yield from (Text(part.refusal), Stop("refusal"))
            elif part.text:
                yield Reasoning(part.text) if self.type == "reasoning" else Text(part.text)


class ResponsePayload(Payload):
    """A whole response or conversation, or one event of a stream."""

    type: str = ""
    id: str | None = None
    status: str | None = None
    conversation: Any = None
    output: list[Item] | None = None
    incomplete_details: Any = None
    usage: Any = None
    response: "ResponsePayload | None" = None
    output_index: int | None = None
    item: Item | None = None
    delta: Any = None

    def deltas(self) -> Iterator[Delta]:
        if self.delta and isinstance(self.delta, str):
            yield from self._more(self.delta)
        elif self.item:
            yield from self.item.outline(self.output_index or 0)
        elif self.response:
            if ended := self.type in ENDINGS:
                yield Recap([d for d in self.response._output() if isinstance(d, Text | CallPart)])
            yield from self.response._summary(ended)
        elif not self.type:
            yield from self._output()
            yield from self._summary(ended=self.status in ("completed", "incomplete"))
            if self.id is None and self.output is None:
                yield Other()
        elif not self.type.removeprefix("response.").startswith(PREAMBLES):
            yield Other()

    def _output(self) -> Iterator[Delta]:
        for item in self.output or ():
            yield from (*item.outline(None), *item.texts())

    def _more(self, text: str) -> Iterator[Delta]:
        if self.type in TEXT_DELTAS:
            yield Text(text)
            if "refusal" in self.type:
                yield Stop("refusal")
        elif self.type in REASONING_DELTAS:
            yield Reasoning(text)
        elif self.type in CALL_DELTAS:
            yield CallPart(self.output_index or 0, arguments=text)
        else:
            yield Other()

    def _summary(self, ended: bool) -> Iterator[Delta]:
        for issued in (self.id, at(self.conversation, "id")):
            if isinstance(issued, str):
                yield Issued(issued)
        if self.usage:
            yield Counts(as_object(self.usage))
        if ended:
            cause = at(self.incomplete_details, "reason")
            cut = cause or self.status == "incomplete"
            yield Stop("refusal" if cause == "content_filter" else "length" if cut else "end")
            yield Stop(None)


class Responses(Api):
    endpoints = (
        Endpoint("/v1/responses", "responses", issues=True, translatable=True),
        Endpoint("/v1/responses/compact", "responses", issues=True),
        Endpoint("/v1/responses/input_tokens", "responses", counts=True),
        Endpoint("/v1/responses/{id}", "responses", Basis.ID, ("GET", "DELETE")),
        Endpoint("/v1/responses/{id}/cancel", "responses", Basis.ID),
        Endpoint("/v1/responses/{id}/input_items", "responses", Basis.ID, ("GET",)),
        Endpoint("/v1/conversations", "responses", Basis.ID, issues=True),
        Endpoint("/v1/conversations/{id}", "responses", Basis.ID, ("GET", "POST", "DELETE")),
        Endpoint("/v1/conversations/{id}/items", "responses", Basis.ID, ("GET", "POST")),
        Endpoint("/v1/conversations/{id}/items/{item}", "responses", Basis.ID, ("GET", "DELETE")),
    )
    payload = ResponsePayload
    notable = (b'"response"', b'"item"', b".done", b"_call_", b"error")
    limit_paths = (("max_output_tokens",),)

    def tools(self, body: Json) -> dict[str, Json | None]:
        return {
            qualified(namespace, name): as_object(tool.get("parameters")) or None
            for namespace, tool in declared_tools(body)
            if isinstance(name := tool.get("name") or tool.get("type"), str)
        }

    def output_schema(self, body: Json) -> Json | None:
        wanted = as_object(at(body, "text", "format"))
        if wanted.get("type") not in ("json_schema", "json_object"):
            return None
        return as_object(wanted.get("schema")) or ANY_OBJECT

    def without_signed_reasoning(self, body: Json, drop: Drop) -> Json:
        def is_foreign(item: Any) -> bool:
            return at(item, "type") == "reasoning" and is_dropped(item, drop)

        if not any(map(is_foreign, objects(body.get("input")))):
            return body
        return body | {"input": [_without_id(i) for i in body["input"] if not is_foreign(i)]}

    def token_count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def error_event(self, status: int, code: str, message: str) -> bytes:
        """OpenAI's SDKs raise on the first of these two events, and Codex reads the second."""
        error = {"code": code, "message": message}
        response = {"object": "response", "status": "failed", "error": error, "output": []}
        first = sse_event(self.error_body(status, code, message) | error, "error")
        return first + sse_event(
            {"type": "response.failed", "response": response}, "response.failed"
        )


def declared_tools(body: Json) -> Iterator[tuple[str | None, Json]]:
    """Each tool and its namespace's name. Items of the input may add tools to the request's."""
    for holder in (body, *objects(body.get("input"))):
        if holder is body or holder.get("type") in ("additional_tools", "tool_search_output"):
            for tool in objects(holder.get("tools")):
                if tool.get("type") == "namespace":
                    name = str(tool.get("name") or "")[:MAX_NAMESPACE_CHARS]
                    yield from ((name, each) for each in objects(tool.get("tools")))
                else:
                    yield None, tool


def _without_id(item: Any) -> Any:
    """Given its id, OpenAI would demand the reasoning item that came before it."""
    if at(item, "type") not in ("message", "function_call", "custom_tool_call"):
        return item
    return {key: value for key, value in item.items() if key != "id"}
