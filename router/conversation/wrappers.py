"""Takes an agent harness's own tags out of a user's turn, in time linear in its length."""

import re
from collections.abc import Iterable

from .clients import known

DROPPED = known("drop")
UNWRAPPED = known("unwrap")

TAG_NAME = re.compile(r"[A-Za-z_][\w.:-]*")
HEADING = re.compile(r"^#+ (?:\S+\.md\b|.*\binstructions for\b).*\s*\Z", re.MULTILINE)
LONGEST_HEADING = 400


class Wrappers:
    def __init__(self, drop: Iterable[str] = (), unwrap: Iterable[str] = ()) -> None:
        self._drops = (
            dict.fromkeys(DROPPED, True)
            | dict.fromkeys(UNWRAPPED, False)
            | dict.fromkeys(drop, True)
            | dict.fromkeys(unwrap, False)
        )
        names = "|".join(map(re.escape, self._drops))
        self._closer = re.compile(rf"</(?:{names})>")
        self._tag = re.compile(rf"<(?:/({names})|({names})(?:\s[^<>]{{0,200}}+)?(?<!/))>")

    def remove(self, text: str) -> tuple[str, dict[str, int]]:
        """The text without its closed wrappers, and how many characters each tag dropped."""
        if not self._closer.search(text):
            return text, {}
        kept, position = [], 0
        dropped: dict[str, int] = {}
        for start, end, name in sorted(self._cuts(text)):
            if start >= position:  # otherwise it is inside a block that is already gone
                before = text[position:start]
                if name:
                    dropped[name] = dropped.get(name, 0) + end - start
                    if "# " in before:
                        before = _without_heading(before)
                kept.append(before)
            position = max(position, end)
        return ("".join([*kept, text[position:]]).strip() if kept else text), dropped

    def _cuts(self, text: str) -> list[tuple[int, int, str]]:
        """Spans to remove: a named block, or one nameless tag of a block that is unwrapped."""
        cuts = []
        waiting: dict[str, list[tuple[int, int]]] = {name: [] for name in self._drops}
        for tag in self._tag.finditer(text):
            closes, opens = tag.groups()
            if opens:
                waiting[opens].append(tag.span())
            elif openers := waiting[closes]:
                start, end = openers.pop()
                # A block laid out on lines of its own may mention its tag in passing.
                if _starts_line(text, tag.start()):
                    while openers and not _starts_line(text, start):
                        outer = openers.pop()
                        if _starts_line(text, outer[0]):
                            start, end = outer
                if self._drops[closes]:
                    cuts.append((start, tag.end(), closes))
                else:
                    cuts += (start, end, ""), (*tag.span(), "")
        return cuts


def _starts_line(text: str, position: int) -> bool:
    return not position or text[position - 1] == "\n"


def _without_heading(text: str) -> str:
    heading = HEADING.search(text, max(0, len(text) - LONGEST_HEADING))
    return text[: heading.start()] if heading else text
