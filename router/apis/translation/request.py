"""A request in terms that all the APIs share. Each API is read into this, or written from it."""

import re
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from typing import Any, Literal, TypeVar

import msgspec

from ...wire import Json, RequestError, invalid
from ..api import TRANSLATED

T = TypeVar("T")
Role = Literal["system", "user", "assistant"]

NO_PARAMETERS: Json = {"type": "object", "properties": {}}
EFFORTS = {"minimal": "low", "xhigh": "high", "max": "high"}
"""Levels that few servers know, and the nearest that they all do."""
OPTIONAL_TOOLS = ("web_search", "web_fetch", "image_generation", "googleSearch", "urlContext")
"""Server-side tools that agents offer on every request, whatever the task."""
SAMPLING = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
MAX_NAME_CHARS = 64
_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Untranslatable(RequestError):
    """The request is valid, but the other API cannot express what it means."""

    def __init__(self, cause: str) -> None:
        super().__init__("unsupported", cause)


class Media(msgspec.Struct, gc=False):
    kind: Literal["image", "file"]
    url: str
    """A data URL. An image may also have an address, which the server fetches."""
    name: str | None = None

    def __post_init__(self) -> None:
        if self.kind == "file" and not self.url.startswith("data:"):
            raise Untranslatable("it has a document that is given by its address")

    def as_file(self) -> Json:
        """As both of OpenAI's APIs give a document."""
        return {"filename": self.name or "document.pdf", "file_data": self.url}


Part = str | Media


class ToolUse(msgspec.Struct, gc=False):
    id: str | None
    name: str
    arguments: str


class ToolResult(msgspec.Struct, gc=False):
    call_id: str | None
    parts: list[Part]
    is_error: bool = False
    name: str | None = None


class Turn(msgspec.Struct, gc=False):
    role: Role
    parts: list[Part] = []
    reasoning: list[str] = []
    calls: list[ToolUse] = []
    results: list[ToolResult] = []


class Tool(msgspec.Struct):
    name: str
    """As the target knows it."""
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None
    declared: Json = {}
    """What the client's API needs in a call to it, such as the name that the client gave."""


@dataclass
class Request:
    turns: list[Turn]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: str | None = None
    """`auto`, `none` or `required`."""
    forced_tool: str | None = None
    parallel_calls: bool | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None
    sampling: Json = field(default_factory=dict)
    """By the names that chat completions use."""
    effort: str | None = None
    hides_reasoning: bool = False
    wants_usage: bool = True
    schema: Json | None = None
    schema_details: Json = field(default_factory=dict)
    """Its `name`, and whether it is `strict`."""
    call_ids: set[str | None] = field(default_factory=set)

    def split_system(self) -> tuple[str | None, list[Turn]]:
        """For an API that has a field for the system prompt."""
        first, *rest = self.turns
        return (text_of(first.parts), rest) if first.role == "system" else (None, self.turns)

    def choose_tools(self, mode: str | None, names: list[str] | None, absent: list[str]) -> None:
        """Sets what the model may call. `absent` are the tools that only the client's API has."""
        if names:
            allowed = {*map(safe_name, names)}
            if missing := allowed - {tool.name for tool in self.tools}:
                raise Untranslatable(f"its tool_choice requires the tool {shown(min(missing))}")
            if mode == "required" and len(allowed) == 1:
                self.forced_tool = allowed.pop()
            else:
                self.tools = [tool for tool in self.tools if tool.name in allowed]
        for kind in absent if mode != "none" else ():
            if not (self.tools and kind.startswith(OPTIONAL_TOOLS)):
                raise Untranslatable(f"it relies on the built-in tool {shown(kind)}")
        if mode == "required" and not self.tools:
            raise invalid("the request requires a tool call, but has no tools")
        self.tool_choice = mode


def parsed(body: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise invalid(f"the request is malformed: {str(error)[:300]}") from None


def required(value: T | None, what: str) -> T:
    if value is None:
        raise invalid(f"the request is malformed: {what} is missing")
    return value


def refuse_fields(body: Json, *names: str) -> None:
    """For the fields that change what a request means, and that no other API has."""
    for name in names:
        if body.get(name):
            raise Untranslatable(f"it uses `{name}`")


def shown(name: str) -> str:
    return f'"{name[:MAX_NAME_CHARS]}"'


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def safe_name(name: str) -> str:
    """A tool's name or a call's id within every API's limits. Different ones stay different."""
    if len(name) <= MAX_NAME_CHARS and not _NOT_IN_NAME.search(name):
        return name
    start = _NOT_IN_NAME.sub("_", name[: MAX_NAME_CHARS - 9])
    return f"{start}_{blake2b(name.encode(), digest_size=4).hexdigest()}"


def readable(reasoning: str | None, signature: str | None) -> list[str]:
    """Reasoning that a provider signed is left behind."""
    return [reasoning] if reasoning and signature in (None, "", TRANSLATED) else []


def effort_of(level: str | None, budget: int | None = None) -> str | None:
    if level:
        return EFFORTS.get(level.lower(), level.lower())
    if budget is None or budget < 0:
        return None
    return ("none", "low", "medium", "high")[bisect((1, 4096, 16384), budget)]


def sampling_of(settings: msgspec.Struct) -> Json:
    return given(**{name: getattr(settings, name, None) for name in SAMPLING})


def text_of(parts: list[Part]) -> str:
    return "\n\n".join([part for part in parts if isinstance(part, str)])


def content_of(parts: list[Part], write: Callable[[Part], Json]) -> str | list[Json]:
    """One string where that will do, since some servers take nothing else."""
    try:
        return "\n\n".join(parts)  # type: ignore[arg-type]
    except TypeError:  # it has an image or a file
        return [*map(write, parts)]


def media_of(parts: list[Part]) -> list[Media]:
    return [part for part in parts if isinstance(part, Media)]


def with_error_mark(result: ToolResult) -> list[Part]:
    """For an API whose tool results have no flag for failure."""
    if not result.is_error or (text := text_of(result.parts)).startswith("Error"):
        return result.parts
    return [f"Error: {text}", *media_of(result.parts)]


def arranged(turns: list[Turn]) -> list[Turn]:
    """The turns as a strict chat template wants them: at most one system turn, which is first,
    and then user and assistant by turns.

    A turn depends only on those before it, so a longer history begins with the same bytes.
    """
    merged: list[Turn] = []
    for turn in turns:
        if not all(turn.parts):
            turn.parts = [part for part in turn.parts if part]
        last = merged[-1] if merged else None
        if turn.role == "system" and last and last.role != "system":
            turn.role, turn.parts = "user", _as_note(turn.parts)
            if last.results and not last.parts:  # a user turn here would end the agent's own turn
                last.results[-1].parts += turn.parts
                continue
        if turn.parts and turn.role != "user" and media_of(turn.parts):
            raise Untranslatable(f"it has an image or a file in a message of the {turn.role}")
        if last and last.role == turn.role:
            last.parts += turn.parts
            last.reasoning += turn.reasoning
            last.calls += turn.calls
            last.results += turn.results
        elif turn.parts or turn.calls or turn.results or turn.reasoning:
            merged.append(turn)
    if all(turn.role == "system" for turn in merged):
        raise invalid("the request has no messages")
    return merged


def _as_note(parts: list[Part]) -> list[Part]:
    text = text_of(parts)
    if text and not text.startswith("<system"):
        text = f"<system>\n{text}\n</system>"
    return [text, *media_of(parts)] if text else [*media_of(parts)]


def pair_calls(turns: list[Turn]) -> set[str | None]:
    """Puts the results in the order of their calls, and gives the calls' ids.

    Many templates show no ids, so the model pairs results with calls by their order.
    """
    ids = [call.id for turn in turns for call in turn.calls]
    answered = [result.call_id for turn in turns for result in turn.results]
    if not (all(ids) and all(answered) and len(set(ids)) == len(ids)):
        _mend_ids(turns)
        return pair_calls(turns)
    if ids != answered:
        places = {call_id: place for place, call_id in enumerate(ids)}
        for turn in turns:
            turn.results.sort(key=lambda result: places.get(result.call_id, len(places)))
    return set(ids)


def _mend_ids(turns: list[Turn]) -> None:
    """Gemini's and Ollama's calls may have no id, and some servers use the same in every turn."""
    used: set[str] = set()
    answered: set[str] = set()
    numbers = count()
    waiting: dict[tuple[str, str | None], deque[str]] = defaultdict(deque)
    for turn in turns:
        if turn.calls:
            waiting.clear()
        for call in turn.calls:
            keys = ("id", call.id), ("name", call.name), ("name", None)
            while not call.id or call.id in used:
                call.id = f"call{next(numbers):05}"  # nine letters and digits, as Mistral demands
            used.add(call.id)
            for key in keys:
                waiting[key].append(call.id)
        for result in turn.results:
            name = safe_name(result.name) if result.name else None
            ids = waiting[("id", result.call_id) if result.call_id else ("name", name)]
            while ids and ids[0] in answered:
                ids.popleft()
            result.call_id = ids[0] if ids else result.call_id
            if not result.call_id:
                raise invalid("the request has a tool result that follows no call")
            answered.add(result.call_id)
