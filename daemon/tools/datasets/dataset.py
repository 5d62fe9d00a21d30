"""A user's file of requests: its rows, and which column holds what."""

import io
import re
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ....router.text import decode_file
from ....router.wire import Json
from ....router.wire.logs import DECISION_LOG_VERSION, REQUEST_LOG_VERSION
from ....router.wire.recordings import RECORDING_VERSION
from ...errors import SetupError
from ...system.logs import log
from .logs import ENTRY_START, check_version, read_log
from .tables import PADDING, BadFile, FileRow, column_key, read_rows

OUTCOMES_VERSION = 2
"""Of the files that `turnout measure --outcomes` writes."""
VERSION_BY_FIELDS = {
    ("source", "device"): DECISION_LOG_VERSION,
    ("time", "path"): REQUEST_LOG_VERSION,
    ("api", "body"): RECORDING_VERSION,
    ("scores", "replies"): OUTCOMES_VERSION,
}
"""The fields by which a line of each of Turnout's own files is known, and its newest version."""
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
ID = re.compile(r"(?=.*\d)[\w.:#-]{1,80}", re.ASCII)


class Column(NamedTuple):
    """What a column is for, and the names by which it is found."""

    role: str
    usual: tuple[str, ...]
    """A file may mix these: each row gives the first that it fills."""
    others: tuple[str, ...] = ()
    """The first of these that the file fills is read, if it fills none of the usual ones."""
    named: bool = False
    """Whether the user chose it with its flag."""

    @property
    def flag(self) -> str:
        return f"--{self.role}-column"

    @property
    def keys(self) -> tuple[str, ...]:
        return self.usual + self.others

    def given(self, name: str | None) -> "Column":
        return Column(self.role, (column_key(name),), named=True) if name else self

    def found_in(self, rows: Sequence[FileRow]) -> "Column":
        """The same column, with only the names that these rows use."""
        held = [key for key in self.keys if any(row.fills(key) for row in rows)]
        if self.named and not held:
            names = ", ".join(filter(None, rows[0].fields))
            raise BadFile(f'{self.flag}: no row has a "{self.usual[0]}"; the columns are {names}')
        usual = [key for key in held if key in self.usual] or held[:1]
        return self._replace(usual=tuple(usual), others=tuple(k for k in held if k not in usual))

    def key(self, row: FileRow) -> str | None:
        return next(filter(row.fills, self.usual), None)

    def value(self, row: FileRow) -> Any:
        return row.fields[key] if (key := self.key(row)) else None


TEXT = Column(
    "text", ("text", "request", "body", "state", "prompt"), ("utterance", "question", "query")
)
CLASS = Column("class", ("class", "label"), ("intent", "category"))


def canonical(name: str) -> str:
    """Names that differ only in case, spacing, width or a final full stop are the same."""
    return " ".join(
        unicodedata.normalize("NFKC", name).strip(PADDING).removesuffix(".").lower().split()
    )


def is_logged(row: FileRow) -> bool:
    """Whether Turnout wrote the row. One of a newer format is refused."""
    for fields, newest in VERSION_BY_FIELDS.items():
        if {"version", *fields} <= row.fields.keys():
            check_version(row.fields, newest, row.place, BadFile)
            return True
    return False


@dataclass
class Dataset:
    path: str
    rows: list[FileRow]
    text: Column
    label: Column

    def requests(self, *others: Column) -> list[tuple[FileRow, str | Json]]:
        """Each row with its text or request body. It logs which columns are being read."""
        text = self.text.found_in(self.rows)
        found = [(row, _subject(row, text)) for row in self.rows]
        found = [(row, subject) for row, subject in found if not is_logged(row) or subject]
        if not found:
            raise BadFile("no line has a text; a log keeps texts only under --log-text")
        if skipped := len(self.rows) - len(found):
            log.info("%s: %d logged lines have no text, and are left out", self.path, skipped)
        if bare := next((row for row, subject in found if not subject), None):
            raise BadFile(f"{bare.place}: there is no text; {text.flag} names its column")
        if own := [row for row, _ in found if not is_logged(row)]:
            self._refuse_ids(own, text)
            self._log_columns(own, text, *others)
        return found

    def _refuse_ids(self, rows: Sequence[FileRow], text: Column) -> None:
        """Ids that run in the order of the classes would be learnt, and would look a success."""
        for key in text.usual:
            values = [str(row.fields[key]).strip() for row in rows if text.key(row) == key]
            ids = sum(bool(ID.fullmatch(value)) for value in values)
            if len(values) >= max(4, len(rows) / 2) and ids >= 0.9 * len(values):
                problem = f'the column "{key}" holds ids, such as {values[0]!r}, and not requests'
                if not text.named:
                    rival = [*_rivals(rows, text), "NAME"][0]
                    raise BadFile(f"{problem}; choose the text with {text.flag} {rival}")
                log.warning("%s: %s", self.path, problem)

    def _log_columns(self, rows: Sequence[FileRow], *columns: Column) -> None:
        def quoted(keys: Sequence[str | None]) -> str:
            return " or ".join(f'"{key}"' for key in dict.fromkeys(keys) if key)

        read = {c: keys for c in columns if (keys := quoted(list(map(c.key, rows))))}
        if read:
            sources = (f"the {column.role} from {keys}" for column, keys in read.items())
            log.info("%s: reading %s", self.path, ", and ".join(sources))
        for column in read:
            if not column.named and (rivals := _rivals(rows, column)):
                problem = f"the {column.role} could also be {quoted(rivals)}; {column.flag} chooses"
                log.warning("%s: %s", self.path, problem)


@contextmanager
def open_dataset(
    path: str, text_column: str | None = None, class_column: str | None = None
) -> Iterator[Dataset]:
    """A BadFile that is raised while the dataset is in use is reported under the file's name."""
    text, label = TEXT.given(text_column), CLASS.given(class_column)
    try:
        if not (rows := _read(path, text, label)):
            raise BadFile("it holds no examples")
        yield Dataset(path, rows, text, label)
    except BadFile as error:
        raise SetupError(f"{path}: {error}") from None


def _read(path: str, text: Column, label: Column) -> list[FileRow]:
    data = Path(path).read_bytes()
    if data.startswith(WORKBOOKS):
        raise BadFile("this is a workbook or an archive; save the sheet as CSV")
    content, unicode = decode_file(data)
    as_utf8 = data.decode("utf-8-sig", errors="ignore")
    is_log = not as_utf8.lstrip().startswith("[") and any(
        map(ENTRY_START.match, as_utf8.split("\n"))
    )
    if is_log and (unicode or not as_utf8.isascii()):  # a torn line must not decide the encoding
        content, unicode = as_utf8, True
    if not unicode:
        log.warning("%s is not UTF-8, so it was read as Windows-1252", path)
    if is_log:
        entries = read_log(io.BufferedReader(io.BytesIO(content.encode())), path)
        return [FileRow(f"line {number}", entry) for number, entry in entries]
    rows = list(read_rows(content, text.keys, label.keys))
    for row in filter(FileRow.is_totals, rows):
        log.warning("%s: %s is a row of totals, and is left out", path, row.place)
    return [row for row in rows if not row.is_totals()]


def _subject(row: FileRow, text: Column) -> str | Json:
    """The row's text or request body. Empty if it has neither."""
    fields, subject = row.fields, text.value(row)
    if subject is None and ("messages" in fields or isinstance(fields.get("input"), list)):
        return fields
    if type(subject) in (int, float, str):
        return str(subject).replace("\r\n", "\n").strip(PADDING)
    return subject if isinstance(subject, dict) else ""


def _rivals(rows: Sequence[FileRow], column: Column) -> list[str]:
    """Other columns that could be meant. For a text of a word or two, any that hold sentences."""

    def words(values: Sequence[object]) -> float:
        return statistics.median(len(v.split()) if isinstance(v, str) else 0 for v in values)

    rivals = [
        key for key in column.keys if any(r.fills(key) and column.key(r) != key for r in rows)
    ]
    sample = rows[:: 1 + len(rows) // 200]
    own = list(map(column.value, sample))
    if (
        column.role == "text"
        and words(own) <= 2
        and not any(isinstance(v, dict | None) for v in own)
    ):
        rivals += [key for key in rows[0].fields if words([r.fields.get(key) for r in sample]) > 3]
    return rivals
