"""Puts secrets back in place of their placeholders, in a whole or streamed reply of any API.

Reasoning keeps its placeholders. It may be signed, and must come back on the next turn unchanged.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from ..apis.sse import Event, EventParser
from ..wire import MAX_LINE_BYTES, Json, RequestError, decode, encode
from .secrets import PLACEHOLDER_DIGITS, PLACEHOLDER_PREFIX

PLACEHOLDER = re.compile(PLACEHOLDER_PREFIX + "[0-9a-f]" * PLACEHOLDER_DIGITS)
SAMPLE = PLACEHOLDER_PREFIX + "0" * PLACEHOLDER_DIGITS
FIRST_LETTER = PLACEHOLDER_PREFIX[0]
MAX_HELD_EVENTS = 256
FORGOTTEN = (
    "the reply uses a secret that was masked in a stored turn, and this process does not have it; "
    "send the secret again, or the whole conversation"
)

REASONING_KEYS = frozenset(
    {"reasoning", "reasoning_content", "reasoning_text", "reasoning_details"}
    | {"thinking", "thinking_blocks"}
)
REASONING_TYPE = re.compile("thinking|reasoning|summary_text")
TOOL_INPUT_KEYS = ("input", "args", "arguments")
DELTA_KEYS = (
    "content",
    "text",
    "response",
    "refusal",
    "delta",
    "arguments",
    "partial_json",
    "input",
)
ENDINGS = ("_stop", ".done", ".completed")


@dataclass
class _Parsed:
    event: Event
    value: Any = None
    changed: bool = False


class _Field(NamedTuple):
    """A string in an event."""

    holder: Any
    key: str | int
    channel: tuple[Any, ...]
    """It is the same for all the pieces of one streamed text."""
    is_json: bool


class _Tail(NamedTuple):
    """The end of a streamed text, which may be the start of a placeholder."""

    text: str
    field: _Field
    parsed: _Parsed


class Restorer:
    """An event that ends in what may be part of a placeholder waits for the next piece of its text.

    If the placeholder goes on there, its start moves to the later event. No event is ever added.
    If `strict`, a placeholder whose secret is not known raises RequestError.
    """

    def __init__(self, secrets: Mapping[str, str], content_type: str, *, strict: bool) -> None:
        self._secrets, self._strict = secrets, strict
        self._parser = EventParser(content_type, MAX_LINE_BYTES)
        self._held: deque[_Parsed] = deque()
        self._tails: dict[tuple[Any, ...], _Tail] = {}

    def feed(self, chunk: bytes, last: bool) -> bytes:
        if not self._held and FIRST_LETTER.encode() not in chunk and self._parser.is_whole(chunk):
            return chunk
        ready: list[bytes] = []
        for event in self._parser.feed(chunk, last):
            self._held.append(self._restored(event))
            if len(self._held) > MAX_HELD_EVENTS or event.oversized:
                self._tails.clear()
            ready += self._release()
        if last:
            self._tails.clear()
            ready += self._release()
        return b"".join(ready)

    def _release(self) -> Iterator[bytes]:
        while self._held and all(t.parsed is not self._held[0] for t in self._tails.values()):
            parsed = self._held.popleft()
            yield self._serialised(parsed) if parsed.changed else parsed.event.raw

    def _restored(self, event: Event) -> _Parsed:
        if not event.data or not (self._tails or FIRST_LETTER.encode() in event.data):
            return _Parsed(event)
        try:
            parsed = _Parsed(event, decode(event.data))
        except RequestError:  # Such as [DONE].
            self._tails.clear()
            return _Parsed(event)
        for field in _fields([parsed.value], (), False):
            self._restore(field, parsed)
        if type(parsed.value) is dict and str(parsed.value.get("type")).endswith(ENDINGS):
            ended = _indices(parsed.value)
            self._tails = {c: tail for c, tail in self._tails.items() if c[: len(ended)] != ended}
        return parsed

    def _restore(self, field: _Field, parsed: _Parsed) -> None:
        text = original = field.holder[field.key]
        tail = self._tails.pop(field.channel, None) if text else None
        if tail and _may_start(tail.text + text):
            earlier, key = tail.field.holder, tail.field.key
            earlier[key], tail.parsed.changed = earlier[key].removesuffix(tail.text), True
            text = tail.text + text
        start = text.rfind(FIRST_LETTER + PLACEHOLDER_PREFIX[1], -32)
        end = FIRST_LETTER if text.endswith(FIRST_LETTER) else text[start:] if start >= 0 else ""
        if end and field.key in DELTA_KEYS and not PLACEHOLDER.match(end) and _may_start(end):
            self._tails[field.channel] = _Tail(end, field, parsed)
        text = PLACEHOLDER.sub(lambda found: self._secret(found[0], field.is_json), text)
        if text != original:
            field.holder[field.key], parsed.changed = text, True

    def _secret(self, placeholder: str, is_json: bool) -> str:
        if self._strict and placeholder not in self._secrets:
            raise RequestError("unavailable", FORGOTTEN)
        secret = self._secrets.get(placeholder, placeholder)
        return msgspec.json.encode(secret)[1:-1].decode() if is_json else secret

    def _serialised(self, parsed: _Parsed) -> bytes:
        event, data = parsed.event, encode(parsed.value)
        if event.data in event.raw:
            return event.raw.replace(event.data, data.rstrip())
        # Its data was spread over several lines.
        others = [line for line in event.raw.splitlines() if line and not line.startswith(b"data")]
        return b"\n".join([*others, b"data: " + data, b""])


def _may_start(text: str) -> bool:
    """Whether a text begins with a placeholder, or with as much of one as it has."""
    return bool(PLACEHOLDER.match(text[: len(SAMPLE)] + SAMPLE[len(text) :]))


def _indices(holder: Json) -> tuple[Any, ...]:
    """Which choice, block or tool call an object belongs to."""
    return tuple(holder[key] for key in ("index", "output_index") if type(holder.get(key)) is int)


def _fields(holder: Any, channel: tuple[Any, ...], in_tool_input: bool) -> Iterator[_Field]:
    """Each string in an object or list, apart from reasoning. A tool's input has no reasoning."""
    kind = ""
    if type(holder) is dict and not in_tool_input:
        kind, channel = str(holder.get("type")), channel + _indices(holder)
        if REASONING_TYPE.search(kind) or holder.get("thought") is True:
            return
    for key, value in holder.items() if type(holder) is dict else enumerate(holder):
        if key in REASONING_KEYS and not in_tool_input:
            continue
        inner = (*channel, key) if type(key) is str else channel
        if type(value) is str:
            is_json = key in ("arguments", "partial_json") or "arguments" in kind
            yield _Field(holder, key, inner, is_json and not in_tool_input)
        elif type(value) in (dict, list):
            yield from _fields(value, inner, in_tool_input or key in TOOL_INPUT_KEYS)
