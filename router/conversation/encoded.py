"""Text that a body holds in an encoding: base64, data URLs and JSON's escapes."""

import binascii
import codecs
import json
import re
from collections.abc import Iterator

TEXTUAL = re.compile(
    r"text/|message/|[^;]*[/+.-](?:json[ld]?|ndjson|xml|ya?ml|toml|csv|sql|sh|tex|latex|graphql"
    r"|javascript|ecmascript|typescript|python|php|ruby|perl|shellscript|markdown)(?:;|$)",
    re.IGNORECASE,
)
DATA_URL_HEAD = re.compile(r"data:([^,\s\0]{0,200}?)(;base64)?,")
BASE64_URL_HEAD = re.compile(
    r"data:(?!image/(?!svg)|audio/|video/)[\w.+/;=-]{0,200}+(?<=;base64),", re.ASCII
)
BASE64 = re.compile(r"[A-Za-z0-9_+/=\n-]++")
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
NOT_BASE64 = bytes(byte for byte in range(128) if not re.match(r"[\w+/=-]", chr(byte)))
ESCAPE = re.compile(r'\\[\\"/bfnrtu]')
STRAY_BACKSLASH = re.compile(r"\\(?![/bfnrt]|u[0-9a-fA-F]{4})")
BACKSLASH, QUOTE = "\1", "\2"  # what stands for them while the rest is decoded
LENIENT_JSON = json.JSONDecoder(strict=False)

DEEPEST_ESCAPING = 3
WINDOW_CHARS = 1 << 20
OVERLAP_CHARS = 1 << 14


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


def texts_in_data_urls(text: str) -> Iterator[str]:
    if "data:" not in text:
        return
    for start in range(0, len(text), WINDOW_CHARS):
        for head in BASE64_URL_HEAD.finditer(text, start, start + WINDOW_CHARS + OVERLAP_CHARS):
            if data := BASE64.match(text, head.end()):
                yield decoded(data[0]) or decoded(data[0].partition("\n")[0]) or ""
    if "%" in text:  # percent-encoding is quoted-printable by another sign, which C can undo
        for window in _windows(text):
            printable = window.encode(errors="replace").replace(b"=", b"%3D").replace(b"%", b"=")
            yield binascii.a2b_qp(printable).decode(errors="replace")


def unescaped(text: str) -> Iterator[str]:
    """A text, then its stretches that have JSON's escapes, with one more layer undone each time."""
    yield text
    for window in _windows(text) if "\\" in text else ():
        for _ in range(DEEPEST_ESCAPING):
            if ESCAPE.search(window):
                window = _undo_escapes(window)
                yield window


def _windows(text: str) -> Iterator[str]:
    """Pieces small enough that no call on one keeps other threads waiting."""
    for start in range(0, len(text), WINDOW_CHARS):
        yield text[start : start + WINDOW_CHARS + OVERLAP_CHARS]


def _undo_escapes(text: str) -> str:
    """Reads a text as the inside of one JSON string, so the JSON may be cut or set in prose."""
    text = text.replace("\\\\", BACKSLASH).replace('\\"', QUOTE).replace('"', QUOTE)
    undone: str = LENIENT_JSON.decode('"' + STRAY_BACKSLASH.sub("", text) + '"')
    return undone.replace(BACKSLASH, "\\").replace(QUOTE, '"')
