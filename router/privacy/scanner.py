"""Finds the markers of private rules, and all credentials, in one pass over a request's text."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from . import decoding
from .contents import Contents
from .patterns import PatternSet, compile_pattern, literal
from .secrets import MAX_SECRETS, UNCHECKED, Place, Secret

if TYPE_CHECKING:
    from .detectors import Detector

SEPARATOR = "\n\0\n"
"""Between two strings. A pattern sees the end of a line there, and no space matches across it."""
BATCH_STRINGS = 64
LONG_STRING = 4096
MAX_LAYERS = 3
HEAD_CHARS = 128
MAX_CANDIDATES = 100_000
NEEDS = (decoding.HAS_PERCENT_ESCAPE, decoding.HAS_DATA_URL, decoding.MAY_NOT_BE_NORMAL)
PERCENT, DATA_URL, NOT_NORMAL = range(len(NEEDS))


class Findings(msgspec.Struct, frozen=True):
    markers: frozenset[str] = frozenset()
    """The scanner's patterns that were found."""
    secrets: frozenset[Secret] = frozenset()
    unreadable: frozenset[str] = frozenset()
    """A phrase for each kind of thing that could not be searched, such as "a PDF"."""
    signed: frozenset[str] = frozenset()
    """The strings of signed reasoning, which a mask must leave as they are."""

    def __or__(self, other: "Findings") -> "Findings":
        if other is NOTHING or self is NOTHING:
            return self if other is NOTHING else other
        return Findings(
            self.markers | other.markers,
            self.secrets | other.secrets,
            self.unreadable | other.unreadable,
            self.signed | other.signed,
        )


NOTHING = Findings()


def marker_pattern(marker: str) -> str:
    """A pattern for a marker as it is written and in normal form, with any space for its spaces."""
    spellings = dict.fromkeys([marker, "".join(decoding.normalised(marker)) or marker])
    return "|".join(
        r"[\s\v\x85\pZ]+".join(map(literal, re.split(r"\s+", spelling))) for spelling in spellings
    )


class Scanner:
    """Holds no state between scans, so threads may share one. It compiles on first use."""

    def __init__(self, markers: Iterable[str] = ()) -> None:
        self.markers = tuple(dict.fromkeys(markers))
        """Patterns in RE2's syntax."""

    @cached_property
    def detectors(self) -> list["Detector"]:
        from .detectors import DETECTORS  # It reads a file and compiles its patterns.

        return DETECTORS

    @cached_property
    def patterns(self) -> PatternSet:
        return PatternSet([*NEEDS, *(each.pattern for each in self.detectors), *self.markers])

    def scan(self, raw: bytes, value: Any = None) -> Findings:
        """`raw` is any JSON, and `value` is what it decodes to, if known. Raises RequestError."""
        contents, search = Contents(raw, value), _Search(self)
        search.strings(contents.text, "text")
        if contents.signed or contents.encoded:
            search.strings(contents.signed, "signed")
            search.strings(contents.encoded, "encoded")
        if self.markers and contents.joined:
            search.strings(contents.joined, None)
        return search.findings(contents.unreadable, contents.signed + contents.signatures)

    def scan_text(self, text: str) -> Findings:
        """For text that is not JSON, such as a query string or a header."""
        search = _Search(self)
        search.text(text, "text")
        if self.markers and (other := decoding.as_in_http(text)) != text:
            search.text(other, None)
        return search.findings()


class _Search:
    """One scan. Where `place` is None, it looks only for markers."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._markers: set[str] = set()
        self._secrets: set[Secret] = set()
        self._candidates_left = MAX_CANDIDATES

    def findings(self, unreadable: Collection[str] = (), signed: Collection[str] = ()) -> Findings:
        if not (self._markers or self._secrets or unreadable or signed):
            return NOTHING
        markers, secrets = frozenset(self._markers), frozenset(self._secrets)
        return Findings(markers, secrets, frozenset(unreadable), frozenset(signed))

    def strings(self, strings: list[str], place: Place | None) -> None:
        """Searches in batches, so that a hit costs a second look at only its own batch."""
        for start in range(0, len(strings), BATCH_STRINGS):
            batch = strings[start : start + BATCH_STRINGS]
            if max(map(len, batch)) > LONG_STRING:
                for string in batch:
                    if len(string) > LONG_STRING:
                        self.text(string, place)
                batch = [string for string in batch if len(string) <= LONG_STRING]
            self.text(SEPARATOR.join(batch), place)

    def text(self, text: str, place: Place | None, layer: int = 0, source: str = "") -> None:
        """`source` is the text as it was sent, if this one was decoded from it."""
        needs = self._look(text, place, source)
        if needs:
            if PERCENT in needs:
                for other in decoding.percent_decoded(text):
                    self._look(other, place, source or text)
            if DATA_URL in needs and layer < MAX_LAYERS:
                for document in decoding.in_data_urls(text):
                    self.text(document, place and "encoded", layer + 1)
        if "\\" in text and layer < MAX_LAYERS:
            for other in decoding.unescaped(text):
                self.text(other, place, layer + 1, source or text)

    def _look(self, text: str, place: Place | None, source: str, normal: bool = False) -> list[int]:
        """Records what is in a text, and returns the kinds of decoding that it needs."""
        data = text.encode(errors="replace")
        hits = self._scanner.patterns.search(data)
        for hit in hits:
            index, detectors = hit - len(NEEDS), self._scanner.detectors
            if index >= len(detectors):
                self._markers.add(self._scanner.markers[index - len(detectors)])
            elif index >= 0 and place:
                for value in self._values(detectors[index], data, as_sent=not source):
                    self._add(value, place, source)
            elif hit == NOT_NORMAL and self._scanner.markers and not normal:
                for other in decoding.normalised(text):
                    self._look(other, None, "", normal=True)
        return hits

    def _values(self, detector: "Detector", data: bytes, as_sent: bool) -> Iterator[str]:
        pattern, start = compile_pattern(detector.pattern), 0
        while match := pattern.search(data, start):
            self._candidates_left -= 1
            if self._candidates_left < 0 or len(self._secrets) > MAX_SECRETS:
                self._secrets.add(UNCHECKED)
                return
            values = [*detector.values(match)]
            # A value that is no secret may be the name of the next: key="ApiKey" value="..."
            start = match.end() if values else max(match.start(pattern.groups), match.end() - 40)
            start = max(start, match.start() + 1)
            # In JSON, such as a tool's arguments, the secret is what the escapes stand for.
            escaped = as_sent and b"\\" in match[0] and _in_json_line(data, match.start())
            yield from (value for value in values if not (escaped and "\\" in value))

    def _add(self, value: str, place: Place, source: str) -> None:
        # A mask allows for escaped signs, but not for escaped letters and digits.
        if source and not all(run in source for run in re.findall("[A-Za-z0-9]+", value)):
            place = "encoded"
        self._secrets.update(Secret(piece, place) for piece in _without_repeats(value))


def _without_repeats(value: str) -> list[str]:
    """Cuts a long value wherever its start recurs, or a search for it would take quadratic time."""
    head = value[:HEAD_CHARS]
    return [head + rest for rest in set(value.split(head)[1:])]


def _in_json_line(data: bytes, at: int) -> bool:
    return data.startswith(b'{"', data.rfind(b"\n", max(at - (1 << 16), 0), at) + 1)
