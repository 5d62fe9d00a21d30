"""`--input`, which is one JSON document to `laya-cli`, and may be JSON lines here too."""

import os
import threading
from contextlib import suppress
from io import BufferedReader
from itertools import chain
from typing import NamedTuple

from ....router.text import json_as_utf8
from ....router.wire import MAX_LINE_BYTES, RequestError, decode, encode, too_long
from ...errors import SetupError


class Input(NamedTuple):
    descriptor: int
    """A descriptor from which the input can be read as JSON lines."""
    is_document: bool


def open_input(path: str) -> Input:
    if os.path.isdir(path):
        raise SetupError(f"{path} is a folder; give a file of JSON")
    file = open(path, "rb")  # noqa: SIM115 (the pump closes it)
    try:
        start, is_document = _opening(file)
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None
    reader, writer = os.pipe()
    threading.Thread(target=_pump, args=(start, file, writer), daemon=True).start()
    return Input(reader, is_document)


def _opening(file: BufferedReader) -> tuple[bytes, bool]:
    """The first bytes to answer, and whether they are a whole document made into one line."""
    data = file.readline(MAX_LINE_BYTES)
    if not file.seekable() and _is_whole(data):  # a pipe of lines, whose writer may be waiting
        return data, False
    data += file.read(MAX_LINE_BYTES + 1 - len(data))
    try:
        if len(data) > MAX_LINE_BYTES:
            raise too_long()
        data = json_as_utf8(data)
        return encode(decode(data)), True
    except RequestError:
        lines = data.strip().splitlines()
        if lines and (lines[0].strip() in (b"{", b"[") or not any(map(_is_whole, lines))):
            raise
        return data, False


def _is_whole(line: bytes) -> bool:
    try:
        return isinstance(decode(line), dict | list)
    except RequestError:
        return False


def _pump(start: bytes, file: BufferedReader, descriptor: int) -> None:
    with suppress(OSError), file, open(descriptor, "wb") as pipe:
        for chunk in chain([start], iter(file.read1, b"")):
            pipe.write(chunk)
            pipe.flush()
