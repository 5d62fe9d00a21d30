"""Labelled requests from a user's file."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ....router.policy.compiled import LONG_DOC
from ....router.policy.gate import UNKNOWN
from ....router.text import decode_file
from ....router.wire import Json
from ...core import decision_log
from ...errors import SetupError
from ...system.logs import log
from .columns import CLASS, TEXT, Role, are_ids, wordier
from .tables import LABEL_KEYS, PADDING, BadFile, FileRow, Wanted, read_rows
from .torn import without_torn_lines

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
LONGEST_LABEL = 100


class Example(NamedTuple):
    place: str
    subject: str | Json
    """A text, or an LLM request body."""
    label: str

    @property
    def message(self) -> Json:
        return {"state" if isinstance(self.subject, str) else "request": self.subject}


def canonical(label: str) -> str:
    """Labels that differ only in case, spacing, width or a final stop are one class."""
    return " ".join(
        unicodedata.normalize("NFKC", label).strip(PADDING).removesuffix(".").lower().split()
    )


@contextmanager
def rows_of(path: str, *layouts: Wanted) -> Iterator[list[FileRow]]:
    """A file's rows. A BadFile raised while they are in use is reported under the file's name."""
    data, torn = without_torn_lines(Path(path).read_bytes())
    if torn:
        numbers = ", ".join(map(str, torn[:10])) + ", ..." * (len(torn) > 10)
        log.warning("%s: line %s: a torn entry of the log is skipped", path, numbers)
    try:
        if data.startswith(WORKBOOKS):
            raise BadFile("this is a workbook or an archive; save the sheet as CSV")
        text, unicode = decode_file(data)
        if not unicode:
            log.warning("%s is not UTF-8, so it was read as Windows-1252", path)
        rows = list(read_rows(text, *layouts))
        if not rows:
            raise BadFile("it holds no examples")
        yield rows
    except BadFile as error:
        raise SetupError(f"{path}: {error}") from None


def read_examples(
    path: str, text_column: str | None = None, class_column: str | None = None
) -> list[Example]:
    text, label = TEXT.given(text_column), CLASS.given(class_column)
    with rows_of(path, (text.keys, label.keys)) as rows:
        return examples_in(path, rows, text, label)


def examples_in(path: str, rows: Sequence[FileRow], text: Role, label: Role) -> list[Example]:
    text, label = text.settled(rows), label.settled(rows)
    kept = [row for row in rows if not _says_nothing(row, label)]
    if not kept:
        raise BadFile("it holds no examples")
    examples = [Example(row.place, subject_of(row, text), _class(row, label)) for row in kept]
    check_text(path, kept, text)
    if unlogged := [row for row in kept if not _is_logged(row)]:
        say_columns(path, unlogged, text, label)
    if skipped := len(rows) - len(kept):
        log.info("%s: %d logged fallbacks and gated requests are left out", path, skipped)
    return examples


def subject_of(row: FileRow, text: Role) -> str | Json:
    fields, subject = row.fields, text.value(row)
    if subject is None and ("messages" in fields or isinstance(fields.get("input"), list)):
        subject = fields
    if type(subject) in (int, float):
        subject = str(subject)
    if isinstance(subject, str):
        subject = subject.replace("\r\n", "\n").strip(PADDING)
    if not isinstance(subject, str | dict) or not subject:
        hint = f"{text.flag} names its column"
        if _is_logged(row):
            hint = "decisions are logged with their text only under --log-text"
        raise BadFile(f"{row.place}: there is no text; {hint}")
    return subject


def check_text(path: str, rows: Sequence[FileRow], text: Role) -> None:
    """Ids that run in the order of the classes would be learnt, and would look a success."""
    for key in text.read(rows):
        values = [row.fields[key] for row in rows if text.key(row) == key]
        if not are_ids(values) or 2 * len(values) < len(rows):
            continue
        problem = f'the column "{key}" holds ids, such as {str(values[0])!r}, and not requests'
        if not text.named:
            rivals = [*text.passed_over(rows), *wordier(text, rows), "NAME"]
            raise BadFile(f"{problem}; choose the text with {text.flag} {rivals[0]}")
        log.warning("%s: %s", path, problem)


def say_columns(path: str, rows: Sequence[FileRow], text: Role, *others: Role) -> None:
    def quoted(keys: Sequence[str]) -> str:
        return " or ".join(f'"{key}"' for key in dict.fromkeys(keys))

    roles = [role for role in (text, *others) if role.read(rows)]
    sources = [f"the {role.called} from {quoted(role.read(rows))}" for role in roles]
    if sources:
        log.info("%s: reading %s", path, ", and ".join(sources))
    for role in roles:
        rivals = role.passed_over(rows) + (wordier(text, rows) if role is text else [])
        if rivals and not role.named:
            log.warning(
                "%s: the %s could also be %s; %s chooses",
                path, role.called, quoted(rivals), role.flag,
            )  # fmt: skip


def _is_logged(row: FileRow) -> bool:
    return {"version", "source", "device"} <= row.fields.keys()


def _says_nothing(row: FileRow, label: Role) -> bool:
    """A line of the decision log that no model decided and nobody has relabelled."""
    if not _is_logged(row):
        return False
    version, source = row.fields["version"], row.fields["source"]
    if type(version) is int and version > decision_log.VERSION:
        raise BadFile(f"{row.place}: a version {version} log needs a newer Turnout")
    return (source, _label(row, label)) in (("fallback", UNKNOWN), ("gate", LONG_DOC))


def _label(row: FileRow, label: Role) -> str | None:
    """In a log `label` comes first, so that it is relabelled by adding that or editing `class`."""
    logged = {"source", "device"} <= row.fields.keys()
    keys = LABEL_KEYS[::-1] if logged and label.usual == LABEL_KEYS else label.usual
    for value in map(row.fields.get, keys):
        word = str(value) if isinstance(value, str | int | float) else ""
        if name := canonical(re.sub(r"^(\d+)\.0$", r"\1", word)):
            return name
    return None


def _class(row: FileRow, label: Role) -> str:
    if (name := _label(row, label)) is None:
        raise BadFile(f"{row.place}: there is no class; {label.flag} names its column")
    if len(name) > LONGEST_LABEL or not name.isprintable():
        raise BadFile(
            f"{row.place}: {name[:40]!r} cannot be a class's name; are the columns swapped?"
        )
    return name
