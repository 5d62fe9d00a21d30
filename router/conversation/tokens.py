"""How many tokens a text takes, with no tokenizer to ask.

Bytes fall into 16 groups, so two neighbours make one byte. A table gives, for each such pair, the
share of a token that it costs. scripts/tokens/fit.py fits it to a tokenizer that splits digits.
"""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import adler32

from ...config import shipped

TABLE = shipped("tokens.json")
SHARES_PER_TOKEN: int = TABLE["shares_per_token"]
SHARES = bytes(share for row in TABLE["shares"] for share in row)
SHARES_PER_CJK_CHARACTER = SHARES_PER_TOKEN * 9 // 10
NOT_CJK_LEAD_BYTES = bytes(byte for byte in range(256) if not 0xE3 <= byte <= 0xED)
SUMMED_AT_ONCE = 65_520 // max(SHARES)

WINDOW_CHARS = 64
FEWEST_WINDOWS = 64
MOST_WINDOWS = 4096
CHARS_PER_EXTRA_WINDOW = 1024
SAMPLED_ABOVE_CHARS = 2 * WINDOW_CHARS * FEWEST_WINDOWS
TEXTS_AT_ONCE = 256
GOLDEN_RATIO = 0.6180339887498949


class Scripts(NamedTuple):
    """A figure for each kind of writing that tokenizers treat differently."""

    ascii: float = 0
    alphabetic: float = 0
    """Cyrillic, Arabic, Indic, accented Latin and all else that is not ASCII or CJK."""
    cjk: float = 0


def _groups() -> bytes:
    """By byte. Control characters join the first; the last two are UTF-8's later and lead bytes."""
    of_ascii = {ord(char): group for group, chars in enumerate(TABLE["groups"]) for char in chars}
    return bytes([of_ascii.get(byte, 0) for byte in range(128)] + [14] * 64 + [15] * 64)


GROUPS = _groups()


def pairs(text: str) -> bytes:
    """For each byte, its group in the low four bits and the group before it in the high four."""
    groups = text.encode(errors="replace").translate(GROUPS)
    number = int.from_bytes(groups)
    return (number | number >> 4).to_bytes(len(groups))


def estimate_tokens(text: str) -> int:
    return -int(-sum(count_shares([text])) // SHARES_PER_TOKEN) if text else 0


def count_shares(texts: Sequence[str]) -> Scripts:
    """Whole numbers, which add up to the same however the texts are divided among calls."""
    short = [text for text in texts if 0 < len(text) <= SAMPLED_ABOVE_CHARS]
    batches = (short[at : at + TEXTS_AT_ONCE] for at in range(0, len(short), TEXTS_AT_ONCE))
    counts = [_by_script("\n".join([*batch, ""])) for batch in batches]
    for text in texts:
        if len(text) > SAMPLED_ABOVE_CHARS:
            sample = sample_of(text)
            counts.append(Scripts(*(n * len(text) // len(sample) for n in _by_script(sample))))
    return counts[0] if len(counts) == 1 else Scripts(*map(sum, zip(*counts, strict=True)))


def _by_script(text: str) -> Scripts:
    if text.isascii():
        return Scripts(_shares(text))
    plain = _shares(text.encode("ascii", "ignore").decode())
    characters = len(text.encode(errors="replace").translate(None, NOT_CJK_LEAD_BYTES))
    cjk = characters * SHARES_PER_CJK_CHARACTER
    return Scripts(plain, _shares(text) - plain - cjk, cjk)


def _shares(text: str) -> int:
    """The low half of an Adler-32 checksum is the sum of its bytes, at ten times `sum`'s speed."""
    shares = pairs(text).translate(SHARES)
    starts = range(0, len(shares), SUMMED_AT_ONCE)
    return sum([adler32(shares[at : at + SUMMED_AT_ONCE], 0) & 0xFFFF for at in starts])


def sample_of(text: str) -> str:
    """Windows spread over a long text, at steps that no width of line can fall in with."""
    windows = min(FEWEST_WINDOWS + len(text) // CHARS_PER_EXTRA_WINDOW, MOST_WINDOWS)
    room = len(text) - WINDOW_CHARS
    starts = [int(i * GOLDEN_RATIO % 1 * room) for i in range(windows)]
    return "".join([text[start : start + WINDOW_CHARS] for start in starts])
