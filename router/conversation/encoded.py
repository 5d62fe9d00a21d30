"""Text that a body holds in base64 or in a data URL."""

import binascii
import codecs
import json
import re

TEXTUAL = re.compile(
    r"text/|message/|[^;]*[/+.-](?:json[ld]?|ndjson|xml|ya?ml|toml|csv|sql|sh|tex|latex|graphql"
    r"|javascript|ecmascript|typescript|python|php|ruby|perl|shellscript|markdown)(?:;|$)",
    re.IGNORECASE,
)
DATA_URL_HEAD = re.compile(r"data:([^,\s\0]{0,200}?)(;base64)?,")
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
NOT_BASE64 = bytes(byte for byte in range(128) if not re.match(r"[\w+/=-]", chr(byte)))
WINDOW_CHARS = 1 << 20
"""Small enough that no call on one window keeps other threads waiting."""


def is_textual(media: str) -> bool:
    return bool(TEXTUAL.match(media[:200]))


def split_data_url(url: str) -> tuple[str, str]:
    """The media type and data of a base64 data URL. Both are empty for any other text."""
    head = DATA_URL_HEAD.match(url)
    return (head[1], url[head.end() :]) if head and head[2] else ("", "")


def media_of(url: str) -> str:
    """The media type, if a text is a base64 data URL with no words after it."""
    head = DATA_URL_HEAD.match(url)
    return head[1] if head and head[2] and " " not in url and "\n" not in url else ""


def decoded(data: str) -> str | None:
    """The text in base64, whether or not it is padded or URL-safe."""
    raw, rest = bytearray(), b""
    try:
        for start in range(0, len(data), WINDOW_CHARS):
            window = data[start : start + WINDOW_CHARS].encode("ascii")
            digits = rest + window.translate(FROM_URL_SAFE, NOT_BASE64)
            whole = len(digits) if start + WINDOW_CHARS >= len(data) else len(digits) // 4 * 4
            raw += binascii.a2b_base64(digits[:whole] + b"==")
            rest = digits[whole:]
    except ValueError:
        return None
    windows = (bytes(raw[at : at + WINDOW_CHARS]) for at in range(0, len(raw), WINDOW_CHARS))
    return "".join(codecs.iterdecode(windows, json.detect_encoding(bytes(raw[:4])), "replace"))
