"""Text files, as editors and spreadsheets save them."""

import math
import re
from typing import NamedTuple

UNICODE = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
ENCODINGS = [*UNICODE[:3], "cp1252", "latin_1", *UNICODE[3:]]
"""In order of preference. Latin-1 accepts any bytes, so there is always a reading."""
ASCII_START = re.compile(r"[\t-~]{2}")


class Decoded(NamedTuple):
    text: str
    unicode: bool
    """If not, letters beyond ASCII are right only if the file was saved as Windows-1252."""


def decode_file(data: bytes) -> Decoded:
    """Reads UTF-8, UTF-16 or UTF-32, or else Windows-1252.

    The library ranks readings by their letters' statistics, which can take a short UTF-8 file for
    UTF-16. So the preferred reading wins, unless only another starts with plain ASCII.
    """
    from charset_normalizer import from_bytes  # slow to import, and many starts read no file

    found = from_bytes(data, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False)
    best = min(
        (reading for match in found for reading in (match, *match.submatch)),
        key=lambda read: (not ASCII_START.match(str(read)), ENCODINGS.index(read.encoding)),
    )
    return Decoded(str(best), best.encoding in UNICODE)


def decode_text(data: bytes) -> str:
    return decode_file(data).text


def json_as_utf8(data: bytes) -> bytes:
    """JSON that is in no Unicode form is left as it is, to be read as UTF-8 with stray bytes."""
    text, unicode = decode_file(data)
    return text.encode() if unicode else data
