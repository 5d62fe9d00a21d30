"""What Turnout knows of an API. The defaults are OpenAI's conventions, which most APIs follow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal, Protocol

import msgspec

from ..wire import Json
from .deltas import Payload, Usage, count
from .sse import SSE, sse_event

ApiName = Literal[
    "chat",
    "completions",
    "responses",
    "messages",
    "gemini",
    "ollama",
    "embeddings",
    "rerank",
    "infill",
    "audio",
    "images",
]
Path = tuple[str, ...]
Drop = Callable[[str], bool]
"""Given a signature, says whether the reasoning that it signs must be left out."""

TOO_LONG = "context_length_exceeded"
TRANSLATED = "turnout-translated"
"""The signature on reasoning that Turnout translated, which no provider would accept."""
EFFORT_FIELD = "reasoning_effort"
"""Dropping it from a translated request drops the effort, whatever the target's API calls that."""
REASONING_FIELD = "reasoning_content"
"""Dropping it from a translated request drops the reasoning of earlier turns."""
BLOB_FIELDS = ("signature", "encrypted_content", "data", "thought_signature", "thoughtSignature")
ANY_OBJECT: Json = {"type": "object"}
"""As an output schema, this very object means JSON mode. An equal one is the client's own."""


class Basis(Enum):
    """How a route's target is chosen."""

    CLASS = auto()
    """The request is a conversation. It is classified, unless it names or is tied to a target."""
    MODEL = auto()
    """Another model's answer would be useless, so it goes only where `model` says."""
    ID = auto()
    """It is about something that one server stores, so it goes to that server."""


@dataclass(frozen=True)
class Endpoint:
    path: str
    api: ApiName
    basis: Basis = Basis.CLASS
    methods: tuple[str, ...] = ("POST",)
    counts: bool = False
    """It only counts tokens, so no request is too long and Turnout's estimate can answer it."""
    issues: bool = False
    """Its reply has an `id` that later requests may name."""
    streams: bool = False
    """Whether it streams when the body has no `stream`."""
    opaque: bool = False
    """The request may be multipart, and the reply may be binary."""
    translatable: bool = False


class Rewriter(Protocol):
    """Changes a reply as it passes. It holds back no whole event."""

    def feed(self, chunk: bytes, last: bool) -> bytes: ...


class Api:
    """The methods that read a request pass over whatever is malformed: the server will judge it."""

    endpoints: tuple[Endpoint, ...]
    payload: Any = Payload
    """The type that its events and whole replies are decoded as."""
    notable: tuple[bytes, ...] = (b"",)
    """An event that holds none of these is only more text or reasoning."""
    stream_type: str = SSE
    keep_alive: bytes = b": keep-alive\n\n"
    """Bytes that its SDKs pass over between two events."""
    headers: tuple[str, ...] = ("openai-beta", "idempotency-key")
    """How the names of its own headers begin. Those that name an account are not among them."""
    limit_paths: tuple[Path, ...] = ()

    def passes_header(self, name: str) -> bool:
        return name.startswith(self.headers)

    def credentials(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def conversation(self, body: Json) -> Json:
        """The body in a shape that `router.conversation` reads."""
        return body

    def tools(self, body: Json) -> dict[str, Json | None]:
        """Each tool's name, as a call would give it, and its JSON schema."""
        return {}

    def output_schema(self, body: Json) -> Json | None:
        """The JSON schema that the reply must follow."""
        return None

    def output_limits(self, body: Json) -> list[Path]:
        """The paths of the ceilings on output that the body sets."""
        return [path for path in self.limit_paths if type(at(body, *path)) in (int, float)]

    def usage_fields(self, body: Json) -> Json:
        """Top-level fields to set so that a stream reports usage. Empty if it will anyway."""
        return {}

    def without_signed_reasoning(self, body: Json, drop: Drop) -> Json:
        """A copy without the reasoning that another provider signed."""
        return body

    def usage(self, fields: Json) -> Usage:
        details = fields.get("prompt_tokens_details") or fields.get("input_tokens_details")
        both = fields | {
            name: value for name, value in as_object(details).items() if value is not None
        }
        read = count(both, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
        written = count(both, "cache_write_tokens", "cache_creation_input_tokens")
        prompt = count(fields, "prompt_tokens", "input_tokens")
        output = count(fields, "completion_tokens", "output_tokens")
        everything = count(fields, "total_tokens")
        if prompt is None:  # a reranker gives only the total
            return Usage(everything if output is None else None, output)
        if (cache := (read or 0) + (written or 0)) > prompt:  # counted apart, as Anthropic does
            prompt += cache
        if output is not None and everything:  # Gemini and xAI count thinking only in the total
            output = max(output, everything - prompt)
        details = fields.get("completion_tokens_details") or fields.get("output_tokens_details")
        return Usage(prompt, output, read, written, count(as_object(details), "reasoning_tokens"))

    def token_count(self, tokens: int) -> Json:
        """The reply of its counting route."""
        return {"input_tokens": tokens}

    def error_body(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if code == TOO_LONG else code
        error = {"message": message, "type": kind, "code": code, "status": status}
        return {"type": "error", "error": error, "detail": message}

    def error_event(self, status: int, code: str, message: str) -> bytes:
        """An error for a stream whose 200 has been sent."""
        return sse_event(self.error_body(status, code, message))


def at(value: Any, *path: str) -> Any:
    """What lies at a path through nested objects, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> Iterator[Json]:
    """The objects in what should be an array of them."""
    return (item for item in value if isinstance(item, dict)) if type(value) is list else iter(())


def schemas(tools: Iterator[Json], field: str) -> dict[str, Json | None]:
    """Each tool's schema, which is in `field`, by its name."""
    named = (tool for tool in tools if isinstance(tool.get("name"), str))
    return {tool["name"]: as_object(tool.get(field)) or None for tool in named}


def is_dropped(item: Any, drop: Drop) -> bool:
    blobs = (at(item, field) for field in BLOB_FIELDS)
    return any(isinstance(blob, str) and drop(blob) for blob in blobs)


def json_text(value: Any) -> str:
    """Tool arguments as text. Some APIs give them as an object."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
