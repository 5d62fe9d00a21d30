"""Samples what a request has beyond ASCII, where tokenizers differ most."""

import unicodedata
from collections import Counter
from typing import Any

from .tokens import SAMPLED_ABOVE_CHARS, sample_of

PIECE_CHARS = 32


def non_ascii_sample(body: Any, most_bytes: int) -> str:
    """Words that are not plain ASCII, taken evenly from all over a JSON value."""
    values, texts = [body], []
    for value in values:  # which grows as it is walked
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and not value.isascii():
            texts.append(value)
    text = " ".join(texts)
    words = (sample_of(text) if len(text) > SAMPLED_ABOVE_CHARS else text).split()
    pieces = [
        piece
        for word in words
        for start in range(0, len(word), PIECE_CHARS)  # some scripts have no spaces
        if not (piece := word[start : start + PIECE_CHARS]).isascii()
    ]
    step = len(" ".join(pieces).encode(errors="replace")) // most_bytes + 1
    return " ".join(pieces[::step]).encode(errors="replace")[:most_bytes].decode(errors="ignore")


def main_script(text: str) -> str:
    """The commonest first word in the Unicode names of its characters, such as "CYRILLIC"."""
    names = Counter(unicodedata.name(c, "").partition(" ")[0] for c in text if not c.isascii())
    return max(names, key=names.__getitem__, default="")
