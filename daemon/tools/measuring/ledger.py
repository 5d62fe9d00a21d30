"""The file of outcomes being collected. A reply is on disk as soon as it has been paid for."""

import fcntl
import os
import tempfile
from pathlib import Path
from typing import Self

import msgspec

from ....router.wire import Json, encode
from ...errors import SetupError
from ..datasets.outcomes import VERSION
from ..datasets.torn import without_torn_lines


class Entry(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One line. Until the file is closed, several may each hold a part of one request's."""

    version: int
    grading: str
    """A digest of how its scores were given, so that another method or answer scores it anew."""
    text: str | None = None
    request: Json | None = None
    scores: dict[str, float]
    replies: dict[str, str]


def entry_for(subject: str | Json, grading: str) -> Entry:
    text, request = (subject, None) if isinstance(subject, str) else (None, subject)
    return Entry(
        version=VERSION, grading=grading, text=text, request=request, scores={}, replies={}
    )


def read_entries(path: Path) -> dict[bytes, Entry]:
    if path.exists() and not path.is_file():
        raise SetupError(f"--out: {path} is not a plain file, which it takes to resume")
    entries: dict[bytes, Entry] = {}
    data, _ = without_torn_lines(path.read_bytes() if path.exists() else b"")
    for number, line in enumerate(data.split(b"\n"), start=1):
        try:
            part = msgspec.json.decode(line, type=Entry) if line.strip() else None
        except (msgspec.MsgspecError, UnicodeError):
            raise SetupError(
                f"--out: line {number} of {path} was not written by `measure --outcomes`; "
                "choose a new file"
            ) from None
        if part and part.version > VERSION:
            raise SetupError(f"{path} is version {part.version}, which needs a newer Turnout")
        if part:
            merge(entries, part)
    return entries


def merge(entries: dict[bytes, Entry], part: Entry) -> Entry:
    entry = entries.setdefault(encode([part.text, part.request]), part)
    if entry.grading != part.grading:
        entry.grading, entry.scores = part.grading, {}
    entry.scores |= part.scores
    entry.replies |= part.replies
    return entry


class Ledger:
    def __init__(self, path: Path, entries: dict[bytes, Entry]) -> None:
        self._path, self._entries = path.resolve(), entries

    def __enter__(self) -> Self:
        self._file = open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise SetupError(f"--out: another run is collecting into {self._path}") from None
        return self

    def __exit__(self, *_: object) -> None:
        """Rewrites the file with one line for each request."""
        with self._file, tempfile.TemporaryDirectory(dir=self._path.parent) as scratch:
            (whole := Path(scratch, "whole")).touch(self._path.stat().st_mode)
            kept = (entry for entry in self._entries.values() if entry.replies or entry.scores)
            whole.write_bytes(b"".join(map(encode, kept)))
            whole.replace(self._path)

    def add_reply(self, entry: Entry, target: str, reply: str) -> None:
        self._add(msgspec.structs.replace(entry, scores={}, replies={target: reply}))

    def add_score(self, entry: Entry, target: str, score: float) -> None:
        self._add(msgspec.structs.replace(entry, scores={target: score}, replies={}))

    def _add(self, part: Entry) -> None:
        merge(self._entries, part)
        self._file.write(encode(part))
        self._file.flush()
