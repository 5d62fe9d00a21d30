"""Reads a growing conversation in time that depends on what is new in it.

An agent's request is its last one plus a few turns. A body is cut in three: the head, the array of
turns, and the trailer. Whatever is learnt from its bytes is `Facts`, and the facts of the parts add
up to those of the whole. So when a body begins with the very bytes of a remembered one, up to the
end of some turn, only the rest is decoded and scanned. The comparison is of bytes and not of
hashes, so a change anywhere in the prefix means that the body is read afresh.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypedDict

import msgspec

from .facts import Facts
from .gist import Gist
from .wire import Json, RequestError, decode, invalid
from .wire.framing import MAX_STRUCTURES

Study = Callable[[bytes, Json], Facts]
"""Finds the facts of a JSON object, given its bytes and its value."""

SMALLEST_BYTES, LARGEST_BYTES = 4 << 10, 8 << 20
MOST_PREFIXES = 256
MOST_BYTES = 128 << 20
BYTES_PER_VALUE = 64
UNSETTLED_TURNS = 3
"""Agents rewrite their last turns, as when they move a `cache_control` mark to the newest."""
PROBE_BYTES = 64
NEAR_BYTES = 32 << 10
"""A prefix that leaves less than this unread ends the search for a longer one."""
UNUSUAL = (ValueError, LookupError, RecursionError, RequestError, msgspec.MsgspecError)
"""A body that raises one of these is read whole, which also says what is wrong with it."""


class _Turns(TypedDict, total=False):
    messages: msgspec.Raw
    contents: msgspec.Raw
    input: msgspec.Raw


_turn_fields: Callable[[bytes], Any] = msgspec.json.Decoder(_Turns).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Span(msgspec.Struct, frozen=True):
    """Some bytes of a body, and what has been read of them."""

    data: bytes
    value: Any
    facts: Facts


class Prefix(msgspec.Struct, eq=False):
    """A body up to the start of one of its turns, and what came after that the last time."""

    reader: object
    """Stands for whatever else the facts depend on."""
    field: str
    head: Span
    """Up to where the array of turns opens."""
    data: memoryview
    probe: bytes = b""
    """The end of `data`, by which most other bodies are told from it at once."""
    turns: list[Any] = []
    facts: Facts = Facts()
    """Of the turns."""
    values: int = 0
    """About how many the turns hold."""
    tail: Span | None = None
    """The turns after the prefix."""
    trailer: Span | None = None
    gist: Gist | None = None

    @property
    def weight(self) -> int:
        return 3 * len(self.data.obj) + BYTES_PER_VALUE * self.values  # type: ignore[arg-type]

    def unread_bytes(self, data: bytes) -> int:
        """About how much of a body that begins with this prefix is new."""
        trailer = self.trailer.data if self.trailer else b""
        return len(data) - len(self.data) - len(trailer) * data.endswith(trailer)

    def extend(self, span: Span, end: int) -> None:
        self.data = memoryview(self.data.obj)[:end]
        self.probe = bytes(self.data[-PROBE_BYTES:])
        self.turns, self.facts = self.turns + span.value[self.field], self.facts + span.facts
        self.values += span.data.count(b",")


class Parsed(msgspec.Struct):
    body: Json
    """Parts of it are shared with other requests, so it must not be changed."""
    facts: Facts
    turns_span: tuple[int, int] | None = None
    prefix: Prefix | None = None
    """What is worth remembering of it."""


class History:
    """The prefixes of recent bodies, the newest last."""

    def __init__(self) -> None:
        self._prefixes: dict[Prefix, None] = {}
        self._weight = 0

    def find(self, data: bytes, reader: object) -> Prefix | None:
        """The longest remembered prefix of a body, or one that is long enough."""
        if not SMALLEST_BYTES <= len(data) <= LARGEST_BYTES:
            return None
        best, longest = None, 0
        for prefix in reversed(self._prefixes):
            end = len(prefix.data)
            is_likely = end > longest and data.endswith(prefix.probe, 0, end)
            if is_likely and prefix.reader == reader and data.startswith(prefix.data):
                best, longest = prefix, end
                if prefix.unread_bytes(data) < NEAR_BYTES:
                    break
        return best

    def keep(self, prefix: Prefix | None, instead_of: Prefix | None) -> None:
        if prefix is None:
            return
        if instead_of and instead_of in self._prefixes:
            self._forget(instead_of)
        self._prefixes[prefix] = None
        self._weight += prefix.weight
        while self._weight > MOST_BYTES or len(self._prefixes) > MOST_PREFIXES:
            self._forget(next(iter(self._prefixes)))

    def _forget(self, prefix: Prefix) -> None:
        del self._prefixes[prefix]
        self._weight -= prefix.weight


def parse(data: bytes, study: Study, reader: object, known: Prefix | None = None) -> Parsed:
    """Raises RequestError for a body that is no JSON object. Any thread may run this."""
    if SMALLEST_BYTES <= len(data) <= LARGEST_BYTES:
        with suppress(*UNUSUAL):
            return _continue(known or _head(data, study, reader), data, study)
    if not isinstance(body := decode(data), dict):
        raise invalid("the body must be a JSON object")
    return Parsed(body, study(data, body))


def _head(data: bytes, study: Study, reader: object) -> Prefix:
    fields = _turn_fields(data)
    (field,) = fields
    start = data.index(memoryview(fields[field])[: 4 * PROBE_BYTES])
    opened = data[: start + 1]
    head = _read(opened, b"%b]}", study)  # which is valid only where a field's value begins
    if head.value[field] != [] or not opened.endswith(b"["):
        raise ValueError("the turns are not there")
    return Prefix(reader, field, head, memoryview(opened))


def _continue(known: Prefix, data: bytes, study: Study) -> Parsed:
    field, head, tail, start = known.field, known.head, known.tail, len(known.data)
    prefix = msgspec.structs.replace(known, data=memoryview(data)[:start])
    opener = b'{"%b":[' % field.encode()
    as_turns = opener + b"%b]}"

    # Most clients only append, so what was read of the last step's newest turns still holds.
    if tail and data.startswith(tail.data + b",", start):
        prefix.extend(tail, start + len(tail.data) + 1)
    items, end = _remaining_turns(data, len(prefix.data), opener)
    if len(items) > UNSETTLED_TURNS and len(prefix.data) == start:
        settled = end
        for item in items[: -UNSETTLED_TURNS - 1 : -1]:
            settled = data.rindex(item, start, settled)
        turns = data[start:settled].rstrip().removesuffix(b",")
        prefix.extend(_read(turns, as_turns, study), settled)

    tail = prefix.tail = _read(data[len(prefix.data) : end - 1], as_turns, study, tail)
    fields = data[end:].lstrip().removeprefix(b",")
    trailer = prefix.trailer = _read(fields, b"{%b", study, known.trailer)
    if field in trailer.value or not trailer.value.keys().isdisjoint(head.value):
        raise ValueError("a field is given twice")
    body = head.value | {field: prefix.turns + tail.value[field]} | trailer.value
    facts = prefix.facts + tail.facts + head.facts + trailer.facts
    return Parsed(body, facts, (len(head.data) - 1, end), prefix)


def _remaining_turns(data: bytes, start: int, opener: bytes) -> tuple[list[msgspec.Raw], int]:
    """The turns from `start` on, and where their array ends. This checks the rest of the JSON."""
    rest = opener + memoryview(data)[start:]
    if len(rest) > 2 * MAX_STRUCTURES and rest.count(b",") > MAX_STRUCTURES:
        raise ValueError("it may be over the limit on values")
    (array,) = _turn_fields(rest).values()
    items = _items(array)
    if not items or not rest.startswith(array, len(opener) - 1):
        raise ValueError("the turns end in a comma, or are given twice")
    return items, start + len(array) - 1


def _read(data: bytes, template: bytes, study: Study, known: Span | None = None) -> Span:
    """The template makes a JSON object of the bytes."""
    if known and known.data == data:
        return known
    as_object = template % data
    return Span(data, value := decode(as_object), study(as_object, value))
