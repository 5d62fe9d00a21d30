"""Tells that a whole reply is one that the client cannot use."""

import json
import re
from typing import Any

from ..apis import ApiName, Reply, output_schema, tools_of
from ..wire import Json

CONVERSATIONS = ("chat", "responses", "messages", "gemini", "ollama")
MEDIA_OUTPUT = re.compile(r"audio|image", re.IGNORECASE)


def why_unusable(api: ApiName, body: Json, reply: Reply) -> str | None:
    """A refusal, or a reply that the output limit cut off, is an answer that the client expects."""
    if reply.stop in ("length", "refusal") or api not in CONVERSATIONS:
        return None
    if reply.calls:
        return _why_calls_are_unusable(tools_of(api, body), reply)
    if not reply.text.strip():
        return "empty reply" if reply.stop and _expects_text(api, body) else None
    if (schema := output_schema(api, body)) is None:
        return None
    try:
        value = _parse(reply.text)
    except ValueError:
        return "reply is not JSON"
    return "reply breaks the schema" if _broken_keywords(schema, value, len(reply.text)) else None


def _why_calls_are_unusable(tools: dict[str, Json | None], reply: Reply) -> str | None:
    for call in reply.calls:
        if tools and call.name not in tools:  # with none, the server may hold the tools
            return "unknown tool"
        if (schema := tools.get(call.name)) is None:  # a free-form or built-in tool
            continue
        try:
            arguments = _parse(call.arguments.strip() or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            return "arguments are not JSON"
        # Agents convert "5" to 5 and ignore extra fields, so only a missing field counts.
        if "required" in _broken_keywords(schema, arguments, len(call.arguments)):
            return "missing argument"
    return None


def _expects_text(api: ApiName, body: Json) -> bool:
    if api == "ollama":  # an empty request only loads the model
        return bool(body.get("messages") or body.get("prompt")) and not body.get("suffix")
    config = body.get("generationConfig")
    asked = config.get("responseModalities") if isinstance(config, dict) else body.get("modalities")
    return not MEDIA_OUTPUT.search(str(asked)) and "image_generation" not in tools_of(api, body)


def _parse(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def _broken_keywords(schema: Json, value: Any, size: int) -> set[str]:
    from .schemas import broken_keywords  # jsonschema is slow to import

    return broken_keywords(schema, value, size)
