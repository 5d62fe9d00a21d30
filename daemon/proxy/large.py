"""Keeps what is held for a large body small, and counts it against the limit on bytes."""

import sys
from typing import Any

from msgspec.structs import replace

from ...router.conversation.opening import Opening

MEASURED_BYTES = 1 << 20
"""From this size on, a body's copies are measured. Decoded, one emoji makes a text four times as
large."""
OUTLINE_CHARS = 256
OPENING_CHARS = 1 << 16


def outline(value: Any) -> Any:
    """Cuts long strings short, so that a huge body is not held twice while it waits."""
    if type(value) is dict:
        return {key: outline(child) for key, child in value.items()}
    if type(value) is list:
        return [*map(outline, value)]
    return value[:OUTLINE_CHARS] if type(value) is str else value


def shortened(opening: Opening) -> Opening:
    """Once the rules have read it, only the ends of a long request are ever read again."""

    def ends(text: str) -> str:
        is_long = len(text) > 2 * OPENING_CHARS
        return f"{text[:OPENING_CHARS]}\n{text[-OPENING_CHARS:]}" if is_long else text

    text = opening.text and ends(opening.text)
    return replace(opening, text=text, turns=[*map(ends, opening.turns)])


def bytes_in(value: Any) -> int:
    """The memory that a decoded JSON value takes."""
    values = [value]
    for each in values:  # which grows as it is walked
        if type(each) is dict:
            values += each.values()
        elif type(each) is list:
            values += each
    return sum(map(sys.getsizeof, values))
