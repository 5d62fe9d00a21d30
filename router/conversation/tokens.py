"""How many tokens a text takes, with no tokenizer to ask.

Bytes fall into 16 groups, so two neighbours make one byte. A table gives, for each such pair, the
share of a token that it costs. scripts/tokens/fit.py fits it to a tokenizer that splits digits.
"""

from ...config import shipped

TABLE = shipped("tokens.json")
SHARES_PER_TOKEN: int = TABLE["shares_per_token"]
SHARES = bytes(share for row in TABLE["shares"] for share in row)

WINDOW_CHARS = 64
FEWEST_WINDOWS = 64
MOST_WINDOWS = 4096
CHARS_PER_EXTRA_WINDOW = 1024
GOLDEN_RATIO = 0.6180339887498949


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
    if not text:
        return 0
    sample = _sample(text)
    shares = sum(pairs(sample).translate(SHARES))
    return -(-shares * len(text) // (len(sample) * SHARES_PER_TOKEN))


def _sample(text: str) -> str:
    """Windows spread over a long text, at steps that no width of line can fall in with."""
    windows = min(FEWEST_WINDOWS + len(text) // CHARS_PER_EXTRA_WINDOW, MOST_WINDOWS)
    if len(text) <= windows * WINDOW_CHARS:
        return text
    room = len(text) - WINDOW_CHARS
    starts = [int(i * GOLDEN_RATIO % 1 * room) for i in range(windows)]
    return "".join([text[start : start + WINDOW_CHARS] for start in starts])
