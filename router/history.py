"""Reads a growing conversation in time that depends on what is new in it.

An agent's request is its last one plus a few turns. A body is cut in three: the head, the array of
turns, and the trailer. Whatever is learnt from its bytes is `Facts`, and the facts of the parts add
up to those of the whole. So when a body begins with the very bytes of a remembered one, up to the
end of some turn, only the rest is decoded and scanned. The comparison is of bytes and not of
hashes, so a change anywhere means that the body is read afresh.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypedDict

import msgspec

from .facts import Facts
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
UNUSUAL = (ValueError, LookupError, RecursionError, RequestError, msgspec.MsgspecError)
"""A body that raises one of these is read whole, which also says what is wrong with it."""


class _Turns(TypedDict, total=False):
    messages: msgspec.Raw
    contents: msgspec.Raw
    input: msgspec.Raw


_turn_fields: Callable[[bytes], Any] = msgspec.json.Decoder(_Turns).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Part(msgspec.Struct, frozen=True):
    value: Any
    facts: Facts


class Prefix(msgspec.Struct, frozen=True, eq=False):
    """A body up to the start of one of its turns, and the trailer that the body had."""

    reader: object
    """Stands for whatever else the facts depend on."""
    data: memoryview
    probe: bytes
    """The end of `data`, by which most other bodies are told from it at once."""
    field: str
    start: int
    """Where the array of turns opens."""
    head: Part
    turns: Part
    trailer_data: bytes | None = None
    trailer: Part | None = None
    values: int = 0
    """About how many are held decoded."""

    @property
    def weight(self) -> int:
        return 3 * len(self.data.obj) + BYTES_PER_VALUE * self.values  # type: ignore[arg-type]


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
        self._prefixes: list[Prefix] = []
        self._weight = 0

    def find(self, data: bytes, reader: object) -> Prefix | None:
        """The longest remembered prefix of a body."""
        if not SMALLEST_BYTES <= len(data) <= LARGEST_BYTES:
            return None
        likely = [p for p in self._prefixes if data.endswith(p.probe, 0, len(p.data))]
        likely.sort(key=lambda prefix: -len(prefix.data))
        return next((p for p in likely if p.reader == reader and data.startswith(p.data)), None)

    def keep(self, prefix: Prefix | None, instead_of: Prefix | None) -> None:
        if prefix is None:
            return
        if instead_of and instead_of in self._prefixes:
            self._prefixes.remove(instead_of)
            self._weight -= instead_of.weight
        self._prefixes.append(prefix)
        self._weight += prefix.weight
        while self._weight > MOST_BYTES or len(self._prefixes) > MOST_PREFIXES:
            self._weight -= self._prefixes.pop(0).weight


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
    head = _part(data[:start] + b"[]}", study)  # which is valid only where a field's value begins
    if head.value[field] != [] or data[start : start + 1] != b"[":
        raise ValueError("the turns are not there")
    turns = Part([], Facts())
    return Prefix(reader, memoryview(data)[: start + 1], b"", field, start, head, turns)


def _continue(known: Prefix, data: bytes, study: Study) -> Parsed:
    field, offset = known.field, len(known.data)
    opener = b'{"%b":[' % field.encode()
    rest = opener + memoryview(data)[offset:]
    if len(rest) > 2 * MAX_STRUCTURES and rest.count(b",") > MAX_STRUCTURES:
        raise ValueError("it may be over the limit on values")
    (array,) = _turn_fields(rest).values()
    items = _items(array)
    if not items or not rest.startswith(array, len(opener) - 1):
        raise ValueError("the turns end in a comma, or are given twice")
    end = settled = offset + len(array) - 1
    for item in items[: -UNSETTLED_TURNS - 1 : -1]:
        settled = data.rindex(item, offset, settled)

    turns, values = known.turns, known.values
    if newly := data[offset:settled].rstrip().removesuffix(b","):
        part = _part(b"%b%b]}" % (opener, newly), study)
        turns = Part(turns.value + part.value[field], turns.facts + part.facts)
        values += newly.count(b",")
    last = _part(b"%b%b}" % (opener, data[settled:end]), study)
    trailer, trailer_data = known.trailer, data[end:]
    if trailer is None or trailer_data != known.trailer_data:
        trailer = _part(b"{" + trailer_data.lstrip().removeprefix(b","), study)
    if field in trailer.value or not trailer.value.keys().isdisjoint(known.head.value):
        raise ValueError("a field is given twice")

    body = known.head.value | {field: turns.value + last.value[field]} | trailer.value
    prefix = msgspec.structs.replace(
        known,
        data=memoryview(data)[:settled],
        probe=data[max(0, settled - PROBE_BYTES) : settled],
        turns=turns,
        trailer_data=trailer_data,
        trailer=trailer,
        values=values,
    )
    facts = turns.facts + last.facts + known.head.facts + trailer.facts
    return Parsed(body, facts, (known.start, end), prefix)


def _part(data: bytes, study: Study) -> Part:
    return Part(value := decode(data), study(data, value))
