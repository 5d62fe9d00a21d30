"""Reads a reply in any API as it passes, streamed or whole."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import msgspec

from ..wire import Json
from ..wire.framing import repair
from .api import ApiName, as_object
from .deltas import (
    CallPart,
    Counts,
    Delta,
    ErrorEvent,
    Issued,
    Other,
    Reasoning,
    Recap,
    Reply,
    Stop,
    StopReason,
    Text,
    ToolCall,
    Usage,
)
from .registry import APIS
from .sse import DONE, Event, EventParser

MAX_ERROR_BYTES = 64 << 10
"""A whole reply that is longer than this is an answer, even before its end has come."""
MAX_KEPT_BYTES = 32 << 20
MAX_CALLS = 1024
MAX_ISSUED = 1024
MAX_SIGNATURES = 256
END_BYTES = 2048
END_MARK = Stop(None)

_ID = re.compile(rb'"id"\s*:\s*"([^"\\]+)"')
_OUTPUT = re.compile(
    rb'"(?:content|text|delta|reasoning(?:_content)?|thinking|partial_json|response)": ?"'
    rb'([^"\\]*+(?:\\.[^"\\]*+)*+)'
)
# A quote inside a string is escaped, so these patterns match only real keys.
_BLOB = rb'"\s*:\s*"([\w+/=\\.:-]+)"'
_SIGNED = (
    (b'ignature"', re.compile(rb"ignature" + _BLOB)),
    (b'encrypted_content"', re.compile(rb"encrypted_content" + _BLOB)),
    (b'"redacted_thinking"', re.compile(rb'"data' + _BLOB)),
    (b'"reasoning.encrypted"', re.compile(rb'"data' + _BLOB)),
)


def signatures(raw: bytes) -> list[str]:
    """The reasoning signatures and encrypted blobs in the JSON of a request or a reply."""
    return [
        found[1].replace(b"\\", b"").decode()
        for sign, pattern in _SIGNED
        if sign in raw
        for found in islice(pattern.finditer(raw), MAX_SIGNATURES)
    ]


class _Envelope(msgspec.Struct):
    """The fields by which any server marks an error."""

    error: Any = None
    type: Any = None
    object: Any = None


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=False)


def _decode(data: bytes, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return _decoder(kind).decode(repair(data))


def _is_error(event: Event) -> bool:
    if event.name in ("error", "response.failed"):
        return True
    if b'"error"' in event.data or b'"response.failed"' in event.data:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            found = _decode(event.data, _Envelope)
            kind = "error" if found.object == "error" else found.type
            return bool(found.error) or kind in ("error", "response.failed")
    return False


class DeltaParser:
    """Turns events into deltas, and keeps the usage and the reason for stopping.

    Calls are renumbered from 0. Only a call's first part has its id and name, and no part repeats
    another's arguments, whatever the server's habits.
    """

    def __init__(self, api: ApiName, streamed: bool) -> None:
        self._api, self._streamed = APIS[api], streamed
        self._counts: Json = {}
        self._stop: StopReason | None = None
        self._calls: list[tuple[str, str, int]] = []
        """The id and name of each call, and the length of its arguments so far."""
        self._kinds: set[type] = set()
        self._numbers: dict[int | None, int] = {}
        self.malformed: str | None = None
        """Why an event could not be read, if one could not."""

    @property
    def usage(self) -> Usage | None:
        usage = self._api.usage(self._counts)
        return None if usage == Usage() else usage

    @property
    def stop(self) -> StopReason | None:
        return "tools" if self._stop == "end" and self._calls else self._stop

    def parse(self, event: Event) -> list[Delta]:
        if event.oversized:
            self.malformed = "it has an event that is too large"
            return [Other()]
        if not event.data or event.name == "ping":
            return []
        failed = _is_error(event)
        if failed and self._streamed:
            return [ErrorEvent(event.data)]
        deltas: list[Delta] = []
        for delta in self._deltas(event.data):
            if isinstance(delta, CallPart):
                deltas += self._numbered(delta)
            elif isinstance(delta, Counts):  # a last event may give 0 for what the first counted
                self._counts |= {
                    k: v for k, v in delta.fields.items() if v or not self._counts.get(k)
                }
            else:
                if isinstance(delta, Stop) and self._stop in (None, "end"):
                    self._stop = delta.reason or "end"
                deltas.append(delta)
        if failed and not any(isinstance(delta, Text | CallPart) for delta in deltas):
            return [ErrorEvent(event.data)]
        return deltas

    def count(self, fields: Json) -> None:
        self._counts |= fields

    def _deltas(self, data: bytes) -> Iterator[Delta]:
        if data == DONE:
            yield END_MARK
            return
        try:
            payload = _decode(data, self._api.payload)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            self.malformed = str(error)
            yield Other()
            return
        for each in payload if isinstance(payload, list) else (payload,):
            for delta in each.deltas():
                if isinstance(delta, Recap):
                    yield from (part for part in delta.parts if type(part) not in self._kinds)
                else:
                    self._kinds.add(type(delta))
                    yield delta

    def _numbered(self, part: CallPart) -> list[Delta]:
        number = self._numbers.get(part.index)
        # Some servers give every call the index 0, and some repeat the id and name in every part.
        if part.name and (number is None or self._is_another(part, self._calls[number][0])):
            if len(self._calls) == MAX_CALLS:
                self.malformed = f"it has over {MAX_CALLS} tool calls"
                return [Other()]
            number = self._numbers[part.index] = len(self._calls)
            self._calls.append((part.id, part.name, len(part.arguments)))
            return [CallPart(number, part.id, part.name, part.arguments)]
        if number is None:
            self.malformed = "it has a tool call with no name" if part.arguments else self.malformed
            return [Other()]
        call_id, name, length = self._calls[number]
        if part.name and part.name != name:
            self.malformed = "a tool call changes its name"
        more = part.arguments[length:] if part.repeats else part.arguments
        self._calls[number] = call_id, name, length + len(more)
        return [CallPart(number, arguments=more)] if more else []

    @staticmethod
    def _is_another(part: CallPart, known_id: str) -> bool:
        return part.id != known_id if part.id else part.index is None


class ReplyReader:
    """Follows a reply without changing it. Whatever it is fed, it never raises."""

    def __init__(self, api: ApiName, content_type: str, *, keep: bool = False) -> None:
        self.started = False
        """Output has come: text, reasoning, a tool call, a normal end or something unknown."""
        self.has_text = False
        self.error: bytes | None = None
        """The JSON of the first error event, or of a whole reply that is only an error."""
        self.output_bytes = 0
        """About how much output there was, for an estimate when the server gives no usage."""
        self._events = EventParser(content_type)
        self._parser = DeltaParser(api, self._events.streamed)
        self._notable = APIS[api].notable
        self._binary = content_type.startswith(("audio/", "image/", "video/"))
        self._keep = keep
        self._kept: list[Text | Reasoning | CallPart] = []
        self._size, self._tail = 0, b""
        self._ids: dict[str, None] = {}
        self._call_ids: list[str] = []
        self._signatures: dict[str, None] = {}

    @property
    def usage(self) -> Usage | None:
        return self._parser.usage

    def feed(self, chunk: bytes, last: bool) -> None:
        if self.has_text and not self._keep and self._events.is_whole(chunk):
            for word in self._notable:
                if chunk.find(word) >= 0:
                    break
            else:
                for text in _OUTPUT.findall(chunk):
                    self.output_bytes += len(text)
                return
        self._size += len(chunk)
        if not self._binary:
            for event in self._events.feed(chunk, last):
                self._read(event)
        if last and self._tail:
            self._read_tail()
        if not self._events.streamed and self._size and not self.error:
            self.started |= self._binary or self._size > MAX_ERROR_BYTES

    def take_issued(self) -> tuple[list[str], list[str], list[str]]:
        """The ids, the ids of tool calls, and the signatures that came since the last call."""
        if not (self._ids or self._call_ids or self._signatures):
            return [], [], []
        issued = [*self._ids], self._call_ids, [*self._signatures]
        self._ids, self._call_ids, self._signatures = {}, [], {}
        return issued

    def reply(self) -> Reply:
        """All that was said. It needs `keep`."""
        calls: list[tuple[CallPart, list[str]]] = []
        for part in self._kept:
            if isinstance(part, CallPart):
                if part.name:
                    calls.append((part, []))
                calls[part.index or 0][1].append(part.arguments)
        return Reply(
            "".join([delta.text for delta in self._kept if isinstance(delta, Text)]),
            "".join([delta.text for delta in self._kept if isinstance(delta, Reasoning)]),
            [ToolCall(first.id, first.name, "".join(parts)) for first, parts in calls],
            self._parser.stop,
        )

    def _read(self, event: Event) -> None:
        if event.oversized:
            if not self._tail and (found := _ID.search(event.raw, 0, END_BYTES)):
                self._ids[found[1].decode(errors="replace")] = None
            self._tail = (self._tail + event.raw[-END_BYTES:])[-END_BYTES:]
        if len(self._signatures) < MAX_ISSUED:
            self._signatures |= dict.fromkeys(signatures(event.data))
        for delta in self._parser.parse(event):
            if isinstance(delta, ErrorEvent):
                self.error = self.error or delta.error
            elif not isinstance(delta, Issued):
                self.started |= not self.error and delta != END_MARK
                if isinstance(delta, Text | Reasoning | CallPart):
                    self._note(delta)
            elif len(self._ids) < MAX_ISSUED:
                self._ids[delta.id] = None
        if event.data and not self._events.streamed and not self.error:
            self.started = True

    def _note(self, delta: Text | Reasoning | CallPart) -> None:
        if isinstance(delta, CallPart):
            self.output_bytes += len(delta.name) + len(delta.arguments.encode())
            self._call_ids += [delta.id] if delta.id else []
        else:
            self.output_bytes += len(delta.text.encode())
            self.has_text |= isinstance(delta, Text) and not delta.text.isspace()
        if self._keep and self.output_bytes <= MAX_KEPT_BYTES:
            self._kept.append(delta)

    def _read_tail(self) -> None:
        """A reply that is too large to hold, such as many embeddings, has its usage last."""
        rest = self._tail.rpartition(b'"usage"')[2].lstrip(b": \n").decode(errors="replace")
        with suppress(ValueError, RecursionError):
            self._parser.count(as_object(json.JSONDecoder().raw_decode(rest)[0]))
