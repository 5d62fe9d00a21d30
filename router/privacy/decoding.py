"""Other spellings of a text: with escapes undone, percent-decoded, or in Unicode's normal form.

Each function works on pieces small enough that no call keeps other threads waiting.
"""

import binascii
import json
import re
import unicodedata
from collections.abc import Iterator

from ..conversation.encoded import decoded

WINDOW_CHARS = 1 << 20
OVERLAP_CHARS = 1 << 14
PIECE_CHARS = 1024

# These three are in RE2's syntax. A text that matches none of them needs no such decoding.
HAS_PERCENT_ESCAPE = r"%[2-7C-Fc-f0][0-9A-Fa-f]"
HAS_DATA_URL = r";base64,"
# Anything beyond ASCII, apart from common letters and signs that normalising never changes.
MAY_NOT_BE_NORMAL = (
    r"[^\x00-\x7f\xc0-\x{131}\x{391}-\x{3c9}\x{400}-\x{45f}\x{2012}-\x{2016}\x{2018}-\x{2023}"
    r"\x{2190}-\x{21ff}\x{2500}-\x{27bf}\x{3001}-\x{3011}\x{3041}-\x{3096}\x{30a1}-\x{30fc}"
    r"\x{4e00}-\x{9fff}\x{ac00}-\x{d7a3}\x{1f300}-\x{1faff}]"
)

ESCAPE = re.compile(r'\\[\\"/bfnrtu]')
STRAY_BACKSLASH = re.compile(r"\\(?![/bfnrt]|u[0-9a-fA-F]{4})")
BACKSLASH, QUOTE = "\1", "\2"  # These stand for them while the rest is decoded.
LENIENT_JSON = json.JSONDecoder(strict=False)
DATA_URL_HEAD = re.compile(r"data:(?!image/(?!svg)|audio/|video/)[\w.+/;=-]{0,200}+(?<=;base64),")
BASE64 = re.compile(r"[A-Za-z0-9_+/=\n-]++")
UNDECODED = re.compile("[\udc80-\udcff]")
# Invisible characters, and two ligatures that would each expand to a whole phrase.
IGNORED = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ufdfa\ufdfb]")


def unescaped(text: str) -> Iterator[str]:
    """The lines that have JSON's escapes, with one layer undone. The JSON need not be whole."""
    for lines in _lines_with("\\", text):
        if ESCAPE.search(lines):
            lines = lines.replace("\\\\", BACKSLASH).replace('\\"', QUOTE).replace('"', QUOTE)
            lines = LENIENT_JSON.decode('"' + STRAY_BACKSLASH.sub(BACKSLASH, lines) + '"')
            yield lines.replace(BACKSLASH, "\\").replace(QUOTE, '"')


def percent_decoded(text: str) -> Iterator[str]:
    """Percent-encoding is quoted-printable with another sign, and C can undo that quickly."""
    for lines in _lines_with("%", text):
        data = lines.encode(errors="replace").replace(b"=", b"%3D").replace(b"%", b"=")
        yield binascii.a2b_qp(data).decode(errors="replace")


def as_in_http(text: str) -> str:
    """With "+" as a space, and with bytes that were not UTF-8 as Latin-1, which headers use."""
    return UNDECODED.sub(lambda found: chr(ord(found[0]) & 0xFF), text).replace("+", " ")


def in_data_urls(text: str) -> Iterator[str]:
    """The documents in a text's base64 data URLs."""
    for start in range(0, len(text), WINDOW_CHARS):
        documents = []
        for head in DATA_URL_HEAD.finditer(text, start, start + WINDOW_CHARS + 256):
            if data := BASE64.match(text, head.end()):
                documents.append(decoded(data[0]) or decoded(data[0].partition("\n")[0]) or "")
        yield "\n\0\n".join(documents)


def normalised(text: str) -> Iterator[str]:
    """The text in NFKC, without invisible characters."""
    for window in _windows(text):
        window, pieces, start = IGNORED.sub("", window), [], 0
        while start < len(window):  # Sorting a run of accents takes quadratic time, so cut it.
            end = start + PIECE_CHARS
            while end < min(len(window), start + PIECE_CHARS + 32) and _combines(window[end]):
                end += 1
            pieces.append(unicodedata.normalize("NFKC", window[start:end]))
            start = end
        yield "".join(pieces)


def _combines(char: str) -> bool:
    """Whether it may join the character before it, as an accent or a Hangul vowel does."""
    return unicodedata.category(char) in ("Mn", "Mc", "Lm") or "\u1160" <= char <= "\u11ff"


def _windows(text: str) -> Iterator[str]:
    for start in range(0, len(text), WINDOW_CHARS):
        yield text[start : start + WINDOW_CHARS + OVERLAP_CHARS]


def _lines_with(char: str, text: str) -> Iterator[str]:
    for window in _windows(text):
        lines, end = [], 0
        while (at := window.find(char, end)) >= 0:
            start = window.rfind("\n", end, at) + 1 or end
            end = window.find("\n", at) + 1 or len(window)
            lines.append(window[start:end])
            if len(lines) > 1000:  # They are so dense that taking all the rest is quicker.
                lines.append(window[end:])
                break
        yield "".join(lines)
