"""Google's Gemini API. A request may spell any field in camel case or in snake case."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec

from ..wire import Json, encode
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
    Text,
    Usage,
    count,
    total,
)

REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY")
STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
FOREIGN_SIGNATURE = "skip_thought_signature_validator"
"""What Google says to put on a function call that another model made."""
SIGNATURE_FIELDS = ("thoughtSignature", "thought_signature")
BOUNDS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


class FunctionCall(msgspec.Struct):
    id: str = ""
    name: str = ""
    args: Any = None


class Part(msgspec.Struct, rename="camel"):
    text: str | None = None
    thought: bool = False
    function_call: FunctionCall | None = None


class Content(msgspec.Struct):
    parts: list[Part] = []


class Candidate(msgspec.Struct, rename="camel"):
    index: int = 0
    content: Content | None = None
    finish_reason: str | None = None

    def deltas(self) -> Iterator[Delta]:
        for part in self.content.parts if self.content else ():
            if call := part.function_call:
                yield CallPart(None, call.id, call.name, json_text(call.args or {}))
            elif part.text:
                yield Reasoning(part.text) if part.thought else Text(part.text)
            elif part.text is None:
                yield Other()
        if reason := self.finish_reason:
            yield Stop(
                "refusal" if reason in REFUSALS else "length" if reason == "MAX_TOKENS" else "end"
            )


class Generated(Payload, rename="camel"):
    candidates: list[Candidate] | None = None
    prompt_feedback: Any = None
    usage_metadata: Any = None

    def deltas(self) -> Iterator[Delta]:
        for candidate in self.candidates or ():
            yield from [Other()] if candidate.index else candidate.deltas()
        if at(self.prompt_feedback, "blockReason"):
            yield Stop("refusal")
        if self.usage_metadata:
            yield Counts(as_object(self.usage_metadata))
        elif self.candidates is None:
            yield Other()


def _endpoints(version: str) -> tuple[Endpoint, ...]:
    model = f"/{version}/models/{{model}}"
    return (
        Endpoint(f"{model}:generateContent", "gemini", translatable=True),
        Endpoint(f"{model}:streamGenerateContent", "gemini", streams=True, translatable=True),
        Endpoint(f"{model}:countTokens", "gemini", counts=True),
        Endpoint(f"{model}:embedContent", "gemini", Basis.MODEL),
        Endpoint(f"{model}:batchEmbedContents", "gemini", Basis.MODEL),
    )


class Gemini(Api):
    endpoints = (*_endpoints("v1beta"), *_endpoints("v1"))
    payload = Generated | list[Generated]  # a stream without `alt=sse` is one array
    keep_alive = b"\n"  # its Python SDK takes a comment for the start of an error
    headers = ("x-goog-api-client", "x-server-timeout")
    limit_paths = tuple(
        product(("generationConfig", "generation_config"), ("maxOutputTokens", "max_output_tokens"))
    )

    def credentials(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def conversation(self, body: Json) -> Json:
        """In the shape of Anthropic's Messages, whose blocks match Gemini's parts one for one."""
        body = camel(body)
        body = camel(body.get("generateContentRequest")) or body  # of the counting route
        config = camel(body.get("generationConfig"))
        system = body.get("systemInstruction")
        return {
            "system": system if isinstance(system, str) else _blocks(system),
            "messages": [
                {"role": "assistant" if c.get("role") == "model" else "user", "content": _blocks(c)}
                for c in repeated(body.get("contents"))
            ],
            "tools": [*_tools(body)],
            "max_tokens": config.get("maxOutputTokens"),
        }

    def tools(self, body: Json) -> dict[str, Json | None]:
        return schemas(_tools(body), "input_schema")

    def output_schema(self, body: Json) -> Json | None:
        config = camel(camel(body).get("generationConfig"))
        schema = _schema(config, "responseJsonSchema", "responseSchema")
        if config.get("responseMimeType") != "application/json":
            return None
        return as_object(schema) or ANY_OBJECT

    def without_signed_reasoning(self, body: Json, drop: Drop) -> Json:
        contents = []
        for content in repeated(body.get("contents")):
            parts = repeated(content.get("parts"))
            kept = [_unsigned(part) if is_dropped(part, drop) else part for part in parts]
            if any(kept):
                contents.append(content | {"parts": [*filter(None, kept)]})
        return body | {"contents": contents} if contents else body

    def usage(self, fields: Json) -> Usage:
        return Usage(
            total(count(fields, "promptTokenCount"), count(fields, "toolUsePromptTokenCount")),
            total(count(fields, "candidatesTokenCount"), count(fields, "thoughtsTokenCount")),
            count(fields, "cachedContentTokenCount"),
            reasoning_tokens=count(fields, "thoughtsTokenCount"),
        )

    def token_count(self, tokens: int) -> Json:
        return {"totalTokens": tokens}

    def error_body(self, status: int, code: str, message: str) -> Json:
        name = STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
        error = {"code": status, "message": message, "status": name}
        return {"error": error, "code": code, "detail": message}

    def error_event(self, status: int, code: str, message: str) -> bytes:
        """Bare JSON, since its JavaScript SDK takes any `data:` line for a reply."""
        return encode(self.error_body(status, code, message))


def camel(value: Any) -> Json:
    """An object with its own keys in camel case. Anything else gives an empty one."""
    return {_camel(k) if "_" in k else k: v for k, v in as_object(value).items() if v is not None}


def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest))


def repeated(value: Any) -> Iterator[Json]:
    """One object may stand for an array of one."""
    return objects([value] if isinstance(value, dict) else value)


def json_schema(schema: Any) -> Json:
    """Gemini's dialect of OpenAPI schemas, as JSON Schema."""
    fields = {k: v for k, v in camel(schema).items() if k != "propertyOrdering"}
    nullable = fields.pop("nullable", False)
    for key, value in fields.items():
        if key == "type" and isinstance(value, str):
            fields[key] = [value.lower(), "null"] if nullable else value.lower()
        elif key == "properties":
            fields[key] = {name: json_schema(each) for name, each in as_object(value).items()}
        elif key == "items":
            fields[key] = json_schema(value)
        elif key == "anyOf":
            fields[key] = [*map(json_schema, objects(value))] + [{"type": "null"}] * bool(nullable)
        elif key in BOUNDS and isinstance(value, str) and value.isdecimal() and len(value) < 20:
            fields[key] = int(value)  # 64-bit numbers are strings in Google's JSON
    return fields


def _schema(holder: Json, standard: str, dialect: str) -> Any:
    """Gemini CLI also puts the dialect, whose types are in capitals, in the standard's field."""
    schema = holder.get(standard)
    if schema and not str(at(schema, "type")).isupper():
        return schema
    return json_schema(schema or holder.get(dialect))


def _tools(body: Json) -> Iterator[Json]:
    for tool in map(camel, repeated(body.get("tools"))):
        for function in map(camel, repeated(tool.pop("functionDeclarations", None))):
            schema = _schema(function, "parametersJsonSchema", "parameters")
            description = function.get("description")
            yield {"name": function.get("name"), "description": description, "input_schema": schema}
        yield from ({"type": server_side} for server_side in tool)


def _blocks(content: Any) -> list[Json]:
    return [block for part in repeated(at(content, "parts")) if (block := _block(camel(part)))]


def _block(part: Json) -> Json:
    if (text := part.get("text")) is not None:
        if part.get("thought"):
            return {"type": "thinking", "thinking": text, "signature": part.get("thoughtSignature")}
        return {"type": "text", "text": text}
    if call := as_object(part.get("functionCall")):
        arguments = call.get("args") or {}
        return {
            "type": "tool_use",
            "id": call.get("id"),
            "name": call.get("name"),
            "input": arguments,
        }
    if result := as_object(part.get("functionResponse")):
        response = as_object(result.get("response"))
        key, value = next(iter(response.items())) if len(response) == 1 else ("", "")
        text = value if key in ("output", "error") and isinstance(value, str) else response
        return {
            "type": "tool_result",
            "tool_use_id": result.get("id"),
            "name": result.get("name"),
            "is_error": key == "error" and bool(value),
            "content": [{"type": "text", "text": json_text(text or "")}, *_blocks(result)],
        }
    if media := camel(part.get("inlineData") or part.get("fileData")):
        media_type = media.get("mimeType")
        source = {"type": "base64", "media_type": media_type, "data": media.get("data")}
        if "fileUri" in media:
            source = {"type": "file", "file_id": media["fileUri"]}
        kind = "image" if str(media_type).startswith("image/") else "document"
        return {"type": kind, "source": source}
    unknown = {key: value for key, value in part.items() if not key.startswith("thought")}
    return unknown and {"type": next(iter(unknown)), "content": json_text(unknown)}


def _unsigned(part: Json) -> Json:
    kept = {key: value for key, value in part.items() if key not in SIGNATURE_FIELDS}
    if "functionCall" in camel(part):
        return kept | {"thoughtSignature": FOREIGN_SIGNATURE}
    return {} if part.get("thought") else kept
