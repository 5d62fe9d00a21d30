"""Cuts a reply into events: server-sent events, JSON lines, or one event for a whole body."""

import re
from typing import Any

import msgspec

from ..wire import BOM, encode

SSE, NDJSON, JSON = "text/event-stream", "application/x-ndjson", "application/json"
STREAM_TYPES = (SSE, NDJSON)
MAX_EVENT_BYTES = 8 << 20
DONE = b"[DONE]"

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_NEWLINE = re.compile(rb"\n")


class Event(msgspec.Struct, gc=False):
    raw: bytes
    """The bytes as they came. Joined in order, those of all the events are the reply."""
    data: bytes = b""
    """Empty for a comment or a blank line."""
    name: str = ""
    oversized: bool = False
    """This is only a piece of an event that is over the limit, and it has no `data`."""


class EventParser:
    """Gives each event as soon as its last byte has been fed. It never raises."""

    def __init__(self, content_type: str, limit: int = MAX_EVENT_BYTES) -> None:
        self.streamed = content_type in STREAM_TYPES
        self._sse = content_type == SSE
        self._limit = limit
        self._held = bytearray()
        self._oversized = False

    def is_whole(self, chunk: bytes) -> bool:
        """Whether a chunk is only whole events of a stream, so that it need not be fed."""
        end = b"\n\n" if self._sse else b"}\n"
        return self.streamed and not self._held and chunk.endswith(end)

    def feed(self, chunk: bytes, last: bool = False) -> list[Event]:
        held, events, start = self._held, [], 0
        searched = max(len(held) - 2, 0)
        held += chunk
        while self.streamed and (found := self._ending(start).search(held, max(start, searched))):
            events.append(self._event(bytes(held[start : found.end()])))
            start, self._oversized = found.end(), False
        del held[:start]
        if last and held:
            events.append(self._event(bytes(held)))
            held.clear()
        elif len(held) > self._limit:
            self._oversized = True
            events.append(self._event(bytes(held[:-2])))
            del held[:-2]  # which may be the start of its ending
        return events

    def _ending(self, start: int) -> re.Pattern[bytes]:
        """A server that fails may send bare JSON, on one line or several, in either format."""
        if self._sse:
            return _NEWLINE if self._held.startswith(b'{"', start) else _BLANK_LINE
        return _BLANK_LINE if self._held.startswith(b"{\n", start) else _NEWLINE

    def _event(self, raw: bytes) -> Event:
        if self._oversized or len(raw) > self._limit:
            return Event(raw, oversized=True)
        text = raw.removeprefix(BOM).strip()
        if not self._sse or text.startswith(b"{"):
            return Event(raw, text)
        name, data = "", []
        for line in text.splitlines():
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.strip().decode(errors="replace")
            elif field == b"error":  # as older llama-servers send it
                name, data = "error", [value.strip()]
        return Event(raw, b"\n".join(data), name)


def sse_event(data: Any, name: str = "") -> bytes:
    """A server-sent event whose data is `data` as JSON."""
    if name:
        return b"event: %b\ndata: %b\n" % (name.encode(), encode(data))
    return b"data: %b\n" % encode(data)
