"""JSON lines: cutting a stream into them, and decoding and encoding within limits."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from .errors import RequestError

MAX_LINE_BYTES = 32 << 20
MAX_NESTING = 128
MAX_VALUES = 1_000_000
MAX_STRUCTURES = 250_000
"""Objects, arrays and keys, which cost several times as much to build as other values."""
SLICE_BYTES = 1 << 18
BOM = b"\xef\xbb\xbf"


def too_long() -> RequestError:
    return RequestError("too_large", f"the request is over the limit of {MAX_LINE_BYTES >> 20} MiB")


class Lines:
    """Cuts a byte stream at 0x0A. A line over the limit is not kept, and comes out as None."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        lines: list[bytes | None] = [*data.split(b"\n")]
        rest = lines.pop()
        if self._size or len(data) > self._limit:
            lines = [self._complete(end or b"") for end in lines]
        if rest:
            self._size += len(rest)
            self._parts.append(rest)
            if self._size > self._limit:
                self._parts.clear()
        return lines

    def close(self) -> list[bytes | None]:
        """The last line, if it had no newline."""
        return [self._complete(b"")] if self._size else []

    def _complete(self, end: bytes) -> bytes | None:
        size, parts = self._size + len(end), self._parts
        self._size, self._parts = 0, []
        return None if size > self._limit else b"".join([*parts, end])


_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_spell = json.JSONEncoder(ensure_ascii=False).iterencode  # `dumps` would let no other thread run
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONE_SURROGATE_OR_TEXT = re.compile(
    rb"(?:[^\\]{1,256}+|\\[^u]|\\u(?!d[89a-f])|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}){1,4096}+"
    rb"|(\\ud[89a-f][0-9a-f]{2})",
    re.IGNORECASE,
)
_ONE_OF_EACH_KIND = bytes.maketrans(b"{:123456789", b"[[000000000")
_NOT_COUNTED = bytes(set(range(256)) - set(b'"[{,:.0123456789'))
_NOT_PLAIN_AS_ONE = bytes.maketrans(bytes(range(128, 256)), b"\\" * 128)
_PLAIN = bytes(set(range(128)) - set(b'"\\'))
_LONG_NUMBER = b"0" * 21  # more digits than 64 bits hold, whose cost grows with their square


def decode(data: bytes, *, counted: bool = True) -> Any:
    """A JSON value. Invalid UTF-8 and lone surrogates, which real clients send, become U+FFFD.

    No step holds the interpreter for long, so a large one can be decoded beside the event loop.
    That takes a limit on its values, which need not be `counted` where nobody else is waiting.
    """
    if counted and len(data) > MAX_STRUCTURES:
        _check_count(data)
    try:
        try:
            value = _decode(data)
        except (msgspec.MsgspecError, UnicodeError):
            mended = repair(data)
            if counted and len(mended) > MAX_LINE_BYTES:
                raise _too_many(f"{MAX_LINE_BYTES >> 20} MiB, with invalid UTF-8 mended") from None
            value = _decode(mended)
    except (msgspec.MsgspecError, ValueError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise RequestError("bad_json", f"not valid JSON: {cause}") from None
    except RecursionError:
        raise _too_deep() from None
    if len(data) > 2 * MAX_NESTING:
        _check_nesting(value)
    return value


def repair(data: bytes) -> bytearray:
    text = codecs.iterdecode(_slices(data.removeprefix(BOM)), "utf-8", "replace")
    mended = bytearray()
    for piece in text:
        mended += piece.encode()
    for found in _LONE_SURROGATE_OR_TEXT.finditer(mended):
        if found[1]:
            mended[found.start() : found.end()] = rb"\ufffd"
    return mended


def _slices(data: bytes) -> Iterator[bytes]:
    return (data[start : start + SLICE_BYTES] for start in range(0, len(data), SLICE_BYTES))


def _check_count(data: bytes) -> None:
    """Each key and value follows one of four marks, so count those that are outside strings.

    A string with an escape, or with more than ASCII, costs three times as much to build.
    """
    if sum(len(piece.translate(None, _NOT_COUNTED)) for piece in _slices(data)) <= MAX_STRUCTURES:
        return  # it has too few marks, even with those inside strings
    values, structures, in_string, escape, outline = 0, 0, 0, b"", b""
    for piece in _slices(data):
        piece = (escape + piece).replace(b"\\\\", b"\xff")
        escape = b"\\" * piece.endswith(b"\\")
        piece = piece.replace(b'\\"', b"\xff")
        outline = outline[-1:] + piece.translate(_NOT_PLAIN_AS_ONE, _PLAIN)
        values += 2 * outline.count(b'\\"')
        runs = piece.translate(_ONE_OF_EACH_KIND, _NOT_COUNTED).split(b'"')
        marks = b"".join(runs[in_string::2])
        in_string = (in_string + len(runs) - 1) % 2
        structures += marks.count(b"[")
        values += marks.count(b",") + marks.count(_LONG_NUMBER) * len(_LONG_NUMBER)
        if structures > MAX_STRUCTURES:
            raise _too_many(f"{MAX_STRUCTURES:,} objects, arrays and keys")
        if values + structures > MAX_VALUES:
            raise _too_many(f"{MAX_VALUES:,} values")


def _too_many(limit: str) -> RequestError:
    return RequestError("too_large", f"the JSON is over the limit of {limit}")


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> RequestError:
    return RequestError("too_large", f"the JSON is nested deeper than the limit of {MAX_NESTING}")


def encode(value: object) -> bytes:
    """One line. Characters that some readers take for a line's end are escaped."""
    line = _encode(value)
    if not line.isascii():
        for char in "\x85\u2028\u2029":
            line = line.replace(char.encode(), b"\\u%04x" % ord(char))
    return line + b"\n"


def well_formed(text: str) -> str:
    """Text from outside JSON, such as an argument, with lone surrogates as U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_text(value: Any) -> str:
    """A string as it is, and other JSON as the models saw it in training."""
    return value if isinstance(value, str) else "".join(_spell(value))
