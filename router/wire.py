"""JSON lines: framing, decoding within limits, errors, and what supervisor and scorer exchange."""

import json
import math
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec

PROTOCOL = 1
MAX_LINE_BYTES = 32 << 20
MAX_NESTING = 128
BOM = b"\xef\xbb\xbf"

Json = dict[str, Any]
Code = Literal[
    "bad_json",
    "invalid_request",
    "too_large",
    "unsupported",
    "no_target",
    "deadline",
    "unavailable",
    "internal",
]


class RequestError(Exception):
    """Why one request has no answer."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code

    def reply(self) -> Json:
        return {"error": str(self), "code": self.code}


def invalid(message: str) -> RequestError:
    return RequestError("invalid_request", message)


def checked(reply: Json) -> Json:
    """A reply, unless it is an error, which is raised."""
    if "error" in reply:
        raise RequestError(reply["code"], reply["error"])
    return reply


def too_long() -> RequestError:
    return RequestError("too_large", f"the request is over the limit of {MAX_LINE_BYTES >> 20} MiB")


class Lines:
    """Cuts a byte stream at 0x0A. A line over the limit is not kept, and comes out as None."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        *ends, rest = data.split(b"\n")
        lines = [self._complete(end) for end in ends]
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
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONE_ESCAPE = re.compile(
    rb"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab][0-9a-f]{2}\\ud)[c-f][0-9a-f]{2})",
    re.IGNORECASE,
)


def decode(data: bytes) -> Any:
    """A JSON value. Invalid UTF-8 and lone surrogates, which real clients send, become U+FFFD."""
    try:
        try:
            value = _decode(data)
        except (msgspec.MsgspecError, UnicodeError):
            value = _decode(_repair(data))
    except (msgspec.MsgspecError, ValueError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise RequestError("bad_json", f"not valid JSON: {cause}") from None
    except RecursionError:
        raise _too_deep() from None
    if len(data) > 2 * MAX_NESTING:
        _check_nesting(value)
    return value


def _repair(data: bytes) -> bytes:
    data = data.removeprefix(BOM).decode(errors="replace").encode()
    # 0xFF is not in UTF-8, so it can stand for an escaped backslash while escapes are read.
    hidden = data.replace(b"\\\\", b"\xff")
    return _LONE_ESCAPE.sub("\ufffd".encode(), hidden).replace(b"\xff", b"\\\\")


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
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def confidence(probabilities: Collection[float]) -> float:
    """1 - H(p) / ln n: 0 when all are equal, 1 when one is certain."""
    if len(probabilities) < 2:
        return 1.0
    entropy = -sum(p * math.log(p) for p in probabilities if p > 0)
    return min(1.0, max(0.0, 1 - entropy / math.log(len(probabilities))))


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    """A typed question, checked, with everything that a model reads turned to text."""

    id: str
    type: Literal["choice", "score", "noul"]
    instructions: str
    labels: list[Any]
    """A choice's options, a score's "0" to "n-1", or a noul's words for false and for true."""
    descriptions: list[str]
    order: list[int] | None = None
    """The order in which Laya is shown the options."""


class Job(msgspec.Struct, omit_defaults=True):
    """Supervisor to scorer."""

    id: int
    op: Literal["classify", "decide", "logits", "tokens", "ping"]
    text: str = ""
    questions: list[Question] = []
    keep_end: bool = False
    """The state was a list, such as a conversation, so truncation keeps its end."""


class Report(msgspec.Struct, omit_defaults=True):
    """Scorer to supervisor: that it is ready or cannot be, an answer, or a sign of life."""

    id: int | None = None
    probabilities: dict[str, float] | None = None
    result: Json | None = None
    error: str | None = None
    code: Code = "internal"
    declined: bool = False
    alive: bool = False
    ready: bool | None = None
    kernels: str | None = None
    precision: str | None = None


class Assignment(msgspec.Struct, frozen=True):
    """What a built-in scorer is started with."""

    device: str
    family: str
    folder: str
    encoder: str | None = None
    precision: str = "auto"
    threads: int = 1
    allow_truncation: bool = False
    max_tokens: int = 4096


class Manifest(msgspec.Struct, frozen=True):
    """classifier.json, beside a trained classifier's weights."""

    version: int
    classes: Annotated[list[str], msgspec.Meta(min_length=2)]
    encoder: str
    """The name of a pinned encoder, or a folder."""
    layers: Annotated[int, msgspec.Meta(ge=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=4)]
    int8: bool = False
    """Whether int8 stayed within half a point of FP32 on held-out examples."""


class Lesson(msgspec.Struct, frozen=True):
    """What the trainer process is given."""

    texts: list[str]
    labels: list[int]
    classes: list[str]
    encoder: str
    encoder_folder: str
    threads: int
    out: str
