"""Requests with their classes, and descriptions of those classes, from a user's files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....router.policy.gate import UNKNOWN
from ....router.policy.syntax import PolicyError, parse, suggest
from ....router.text import decode_text
from ....router.wire import LONG_DOC, Json
from ...errors import SetupError
from ...system.logs import log
from .dataset import CLASS, Column, Dataset, canonical, is_logged, open_dataset
from .tables import BadFile, FileRow

LONGEST_LABEL = 100


class Example(NamedTuple):
    place: str
    subject: str | Json
    """A text, or an LLM request body."""
    label: str


def read_examples(
    path: str, text_column: str | None = None, class_column: str | None = None
) -> list[Example]:
    with open_dataset(path, text_column, class_column) as data:
        return examples_in(data)


def examples_in(data: Dataset) -> list[Example]:
    column = data.label.found_in(data.rows)
    requests, examples = data.requests(column), []
    for row, subject in requests:
        name = label_of(row, column)
        if is_logged(row) and _is_unlabelled(name, row.fields.get("source")):
            continue
        if name is None:
            raise BadFile(f"{row.place}: there is no class; {column.flag} names its column")
        if len(name) > LONGEST_LABEL or not name.isprintable():
            raise BadFile(
                f"{row.place}: {name[:40]!r} cannot be a class's name; are the columns swapped?"
            )
        examples.append(Example(row.place, subject, name))
    if not examples:
        raise BadFile("it holds no examples")
    if skipped := len(requests) - len(examples):
        log.info("%s: %d logged requests that no model classed are left out", data.path, skipped)
    return examples


def label_of(row: FileRow, column: Column) -> str | None:
    """In a log `label` comes first, so that adding it relabels a line, as editing `class` does."""
    keys = CLASS.usual[::-1] if column.usual == CLASS.usual and is_logged(row) else column.usual
    for value in map(row.fields.get, keys):
        word = str(value) if isinstance(value, str | int | float) else ""
        if name := canonical(re.sub(r"^(\d+)\.0$", r"\1", word)):
            return name
    return None


def _is_unlabelled(name: str | None, source: object) -> bool:
    """Whether a logged line has a class that neither a model nor the user gave it."""
    if name == UNKNOWN:
        return source not in ("model", "cache", "rule")
    return name is None or (name, source) == (LONG_DOC, "gate")


def read_descriptions(path: str, classes: Sequence[str]) -> dict[str, str]:
    """Reads an object of classes and their descriptions, or a policy's `question`."""
    warnings: list[str] = []
    try:
        text = decode_text(Path(path).read_bytes())
        fields = parse(text, warnings) if text.strip() else None
    except PolicyError as error:
        raise SetupError(f"--descriptions: {path}: {error}") from None
    if isinstance(fields, dict) and isinstance(fields.get("question"), dict):
        fields = fields["question"].get("criteria")
    if not (isinstance(fields, dict) and all(isinstance(d, str | None) for d in fields.values())):
        raise SetupError(
            f'--descriptions: {path}: expected an object such as {{"{classes[0]}": "what it is"}}, '
            'or a policy whose "question" has such "criteria"'
        )
    described = {canonical(name): (meaning or "").strip() for name, meaning in fields.items()}
    for name in described:
        if name not in classes:
            warnings.append(f"no example has the class {name!r}; {suggest(name, classes)}")
    for warning in warnings[:50]:
        log.warning("%s: %s", path, warning)
    return {name: described[name] for name in classes if described.get(name)}
