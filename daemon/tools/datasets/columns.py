"""Which column of a user's file is the text, and which the class."""

import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from .tables import LABEL_KEYS, TEXT_KEYS, BadFile, FileRow, column_key

ID = re.compile(r"(?=.*\d)[\w.:#-]{1,80}", re.ASCII)
IDS_AMONG = 4
"""Fewer rows than this say too little about a column."""


class Role(NamedTuple):
    """What a column is for, and the names by which it is found."""

    called: str
    flag: str
    usual: tuple[str, ...]
    """A file may mix these: each row gives the first that it fills."""
    others: tuple[str, ...] = ()
    """The first of these that the file fills is read, if it fills none of the usual ones."""
    named: bool = False
    """The user chose it."""

    @property
    def keys(self) -> tuple[str, ...]:
        return self.usual + self.others

    def given(self, name: str | None) -> "Role":
        return Role(self.called, self.flag, (column_key(name),), named=True) if name else self

    def settled(self, rows: Sequence[FileRow]) -> "Role":
        """With only the names that this file is read by."""
        held = [key for key in self.keys if any(_fills(row, key) for row in rows)]
        if self.named and rows and not held:
            names = ", ".join(filter(None, rows[0].fields))
            raise BadFile(f'{self.flag}: no row has a "{self.usual[0]}"; the columns are {names}')
        usual = [key for key in held if key in self.usual] or held[:1]
        return self._replace(usual=tuple(usual), others=tuple(k for k in held if k not in usual))

    def key(self, row: FileRow) -> str | None:
        return next((key for key in self.usual if _fills(row, key)), None)

    def value(self, row: FileRow) -> Any:
        return row.fields[key] if (key := self.key(row)) else None

    def read(self, rows: Sequence[FileRow]) -> list[str]:
        """The columns that gave some row its value."""
        return list(dict.fromkeys(filter(None, map(self.key, rows))))

    def passed_over(self, rows: Sequence[FileRow]) -> list[str]:
        """The columns that could be meant, and that some row fills in vain."""
        return [k for k in self.keys if any(_fills(r, k) and self.key(r) != k for r in rows)]


TEXT = Role("text", "--text-column", TEXT_KEYS, ("utterance", "question", "query"))
CLASS = Role("class", "--class-column", LABEL_KEYS, ("intent", "category"))


def _fills(row: FileRow, key: str) -> bool:
    return row.fields.get(key) not in (None, "")


def are_ids(values: Sequence[object]) -> bool:
    """Row numbers, ticket numbers, hashes: nearly every one a single word with a digit in it."""
    ids = sum(not isinstance(v, dict | list) and bool(ID.fullmatch(str(v).strip())) for v in values)
    return len(values) >= IDS_AMONG and ids >= 0.9 * len(values)


def wordier(text: Role, rows: Sequence[FileRow]) -> list[str]:
    """The columns that hold sentences, where the text's holds only a word or two."""

    def words(values: Sequence[object]) -> float:
        return statistics.median(len(v.split()) if isinstance(v, str) else 0 for v in values)

    sample = rows[:: 1 + len(rows) // 200]
    own = list(map(text.value, sample))
    if words(own) > 2 or not all(isinstance(value, str | int | float) for value in own):
        return []
    return [key for key in rows[0].fields if words([r.fields.get(key) for r in sample]) > 3]
