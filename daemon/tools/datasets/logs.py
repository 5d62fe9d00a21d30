"""Reads the files that Turnout appends to: both logs, recordings and collected outcomes."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TextIO

import msgspec

from ....router.wire import MAX_LINE_BYTES, Json, RequestError, decode
from ...errors import SetupError
from ...system.logs import log

ENTRY_START = re.compile(r'\{"version": ?\d+, ?"(?:time|grading)":')
LINES_NAMED = 5
MAX_ARRAY_CHARS = 256 << 20


def read_log(file: io.BufferedReader, name: str) -> Iterator[tuple[int, Json]]:
    """Yields each entry with its line number, holding one line at a time.

    A crash or a full disk can tear a line, so an unreadable one is skipped with a warning. If no
    line can be read, nothing is yielded or logged, and the caller says what it expected.
    """
    start = file.peek(64)  # a crash can leave zeros in it, which would look like UTF-16
    encoding = "utf-8-sig" if b'"version":' in start else json.detect_encoding(start)
    is_array = start.decode(encoding, "ignore").lstrip().startswith("[")
    text = io.TextIOWrapper(file, encoding, errors="replace")
    if is_array:
        yield from enumerate(_array(text, name), start=1)
        return
    read, skipped, named = 0, 0, list[str]()
    for number, line in enumerate(_lines(text), start=1):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        if (entry := _entry(line)) is None:
            skipped += 1
            named += [str(number)] * (skipped <= LINES_NAMED)
            starts = [found.start() for found in ENTRY_START.finditer(line, 1)]
            entry = _entry(line[starts[-1] :]) if starts else None  # it followed the torn one
        if entry is not None:
            read += 1
            yield number, entry
    if skipped and read:
        more = f" and {skipped - LINES_NAMED:,} more" * (skipped > LINES_NAMED)
        log.warning("%s: skipped as torn or unreadable: line %s%s", name, ", ".join(named), more)


def check_version(
    entry: Json, newest: int, place: str, error: type[Exception] = SetupError
) -> None:
    if type(version := entry.get("version")) is int and version > newest:
        raise error(f"{place}: version {version} needs a newer Turnout")


def _array(text: TextIO, name: str) -> list[Json]:
    """A log that another program, such as `jq -s`, has saved as one JSON array."""
    if len(whole := text.read(MAX_ARRAY_CHARS + 1)) > MAX_ARRAY_CHARS:
        raise SetupError(f"{name} is too large to read as one JSON array; save it as JSON lines")
    try:
        return msgspec.convert(decode(whole.encode(), counted=False), list[Json])
    except (RequestError, msgspec.ValidationError) as error:
        raise SetupError(f"{name} starts as a JSON array of entries, but: {error}") from None


def _lines(text: TextIO) -> Iterator[str]:
    """Of a line that is too long, only the start is kept."""
    pieces = iter(partial(text.readline, MAX_LINE_BYTES), "")
    for line in pieces:
        yield line
        while not line.endswith("\n"):
            line = next(pieces, "\n")


def _entry(line: str) -> Json | None:
    try:
        value = decode(line.encode(), counted=False)
    except RequestError:
        return None
    return value if isinstance(value, dict) else None
