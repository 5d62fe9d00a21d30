"""What a reply says, piece by piece, in terms that all the APIs share."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from ..wire import Json

StopReason = Literal["end", "length", "tools", "refusal"]


class Text(msgspec.Struct, gc=False):
    text: str


class Reasoning(msgspec.Struct, gc=False):
    text: str


class CallPart(msgspec.Struct, gc=False):
    """The start of a tool call, more of its arguments, or both."""

    index: int | None
    """Parts with one index are of one call. With None, a part that has a name is a new call."""
    id: str = ""
    name: str = ""
    arguments: str = ""
    repeats: bool = False
    """These are all of its arguments, which earlier parts may have given already."""


class Stop(msgspec.Struct, gc=False):
    reason: StopReason | None
    """None for the mark that ends a stream."""


class Issued(msgspec.Struct, gc=False):
    """The id of something that the server may keep, and that a later request may name."""

    id: str


class Counts(msgspec.Struct):
    """Some of the API's own usage fields. Later ones add to earlier ones, or replace them."""

    fields: Json


class Other(msgspec.Struct, gc=False):
    """Output of another kind, such as audio or the work of a server-side tool."""


class ErrorEvent(msgspec.Struct, gc=False):
    error: bytes


class Recap(msgspec.Struct):
    """The whole reply, as a stream's last event gives it. Some servers give it nowhere else."""

    parts: list[Text | CallPart]


Delta = Recap | Text | Reasoning | CallPart | Stop | Issued | Counts | Other | ErrorEvent


class Payload(msgspec.Struct):
    """The JSON of one event, or of a whole reply. Each API declares the fields that it has."""

    def deltas(self) -> Iterator[Delta]:
        raise NotImplementedError


class Usage(msgspec.Struct, frozen=True):
    """Token counts, each None where the server did not give it."""

    input_tokens: int | None = None
    """All of them, with those read from the cache and written to it."""
    output_tokens: int | None = None
    """Thinking is included."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was thinking."""


class ToolCall(msgspec.Struct):
    id: str
    name: str
    arguments: str


class Reply(msgspec.Struct):
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = []
    stop: StopReason | None = None


def count(fields: Json, *names: str) -> int | None:
    """The first of the named fields that holds a plausible number of tokens."""
    for name in names:
        value: Any = fields.get(name)
        if type(value) in (int, float) and 0 <= value < 1 << 40:
            return int(value)
    return None


def total(*counts: int | None) -> int | None:
    known = [each for each in counts if each is not None]
    return sum(known) if known else None
