"""Requests, each with the scores that targets earned on it, from a user's file."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ....router.wire import Json, RequestError, decode
from ...system.logs import log
from .columns import CLASS, Role
from .labelled import canonical, check_text, say_columns, subject_of
from .tables import PADDING, BadFile, FileRow, Wanted, column_key

VERSION = 1
"""Of the files that `turnout measure --outcomes` writes."""
MOST_TARGETS = 64
LONGEST_NAME = 200

PREFIX = re.compile(r"scores?[.:_ ]\s*(?=\S)", re.IGNORECASE)
WORDS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
TARGET = Role("target", "", ("target",), ("model",))


class Trial(NamedTuple):
    """One request, tried on some targets."""

    place: str
    subject: str | Json
    scores: dict[str, float]


def layouts(text: Role, label: Role) -> list[Wanted]:
    """For a file of classes or of outcomes, whose other columns may have any names."""
    return [(text.keys, label.keys)] + [(text.keys,)] * (not label.named)


def holds_outcomes(
    rows: Sequence[FileRow], text: Role, label: Role, *, wanted: bool = False
) -> bool:
    """A file that has both classes and scores is one of classes, unless outcomes are `wanted`."""
    nested = any("scores" in row.fields for row in rows)
    if not wanted and any(key in row.fields for row in rows for key in label.usual):
        if nested and not label.named:
            log.warning('the rows have classes, so their "scores" are read only with --price')
        return False
    if nested or _is_long(rows):
        return True
    return len(_score_columns(rows, text)) > any(key in rows[0].fields for key in CLASS.others)


def trials_in(
    path: str, rows: Sequence[FileRow], text: Role, priced: Collection[str] = ()
) -> list[Trial]:
    """A column that is named for a `priced` target holds scores, whatever it looks like."""
    text = text.settled(rows)
    trials = [
        Trial(row.place, subject_of(row, text), _checked(row.place, given))
        for row, given in zip(rows, _given(rows, text, priced), strict=True)
    ]
    check_text(path, rows, text)
    say_columns(path, rows, text)
    targets = targets_of(trials)
    if not 2 <= len(targets) <= MOST_TARGETS:
        raise BadFile(
            f"it takes scores from 0 to 1 for 2 to {MOST_TARGETS} targets, and it has them for "
            f"{', '.join(targets[:3]) or 'none'}{', ...' * (len(targets) > 3)}"
        )
    spellings: dict[str, str] = {}
    for name in targets:
        if (other := spellings.setdefault(canonical(name), name)) != name:
            raise BadFile(f"{other!a} and {name!a} look like one target; spell it one way")
    log.info("%s: reading the scores of %s", path, ", ".join(targets))
    scored = [trial for trial in trials if trial.scores]
    if unscored := len(trials) - len(scored):
        log.warning("%s: %d rows have no score, and are left out", path, unscored)
    return scored


def targets_of(trials: Sequence[Trial]) -> list[str]:
    return sorted({name for trial in trials for name in trial.scores})


def read_score(value: Any) -> float | None:
    """None for a score that is missing, and NaN for what is no score."""
    word = str(value).strip(PADDING).lower()
    if word in MISSING:
        return None
    with suppress(ValueError):
        number = float(word.removesuffix("%").replace(",", ".")) / (100 if "%" in word else 1)
        return number if 0 <= number <= 1 else math.nan
    return WORDS.get(word, math.nan)


def _given(rows: Sequence[FileRow], text: Role, priced: Collection[str]) -> Iterator[Any]:
    """Each row's scores by target, as the file has them."""
    if any("scores" in row.fields for row in rows):
        return map(_nested, rows)
    if _is_long(rows):
        target = TARGET.settled(rows)
        return ({str(target.value(row) or ""): row.fields.get("score")} for row in rows)
    columns = _score_columns(rows, text)
    columns |= {column_key(name): name for name in priced if column_key(name) in rows[0].fields}
    return ({name: row.fields.get(key) for key, name in columns.items()} for row in rows)


def _nested(row: FileRow) -> Any:
    version, scores = row.fields.get("version"), row.fields.get("scores")
    if "replies" in row.fields and type(version) is int and version > VERSION:
        raise BadFile(f"{row.place}: outcomes of version {version} need a newer Turnout")
    if isinstance(scores, str):  # a table's cell, as JSON or as Python prints a dictionary
        with suppress(RequestError):
            return decode((scores if '"' in scores else scores.replace("'", '"')).encode())
    return scores


def _is_long(rows: Sequence[FileRow]) -> bool:
    """A row for each pair of a request and a target."""
    return "score" in rows[0].fields and any(key in rows[0].fields for key in TARGET.keys)


def _score_columns(rows: Sequence[FileRow], text: Role) -> dict[str, str]:
    """The target of each: those headed as `scores.NAME`, or else those that mostly hold scores."""
    spelling = {key: name for key, name in (rows[0].spelling or {}).items() if key}
    if headed := {k: PREFIX.sub("", name, 1) for k, name in spelling.items() if PREFIX.match(name)}:
        return headed

    def holds_scores(key: str) -> bool:
        cells = [s for row in rows if (s := read_score(row.fields.get(key))) is not None]
        return 2 * sum(map(math.isnan, cells)) < len(cells)

    others = (*text.keys, *CLASS.keys, "answer", "id")
    return {key: name for key, name in spelling.items() if key not in others and holds_scores(key)}


def _checked(place: str, given: Any) -> dict[str, float]:
    if not isinstance(given, dict):
        raise BadFile(f'{place}: expected "scores" such as {{"small": 0, "large": 1}}')
    scores = {}
    for spelt, value in given.items():
        name, score = spelt.strip(PADDING), read_score(value)
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise BadFile(f"{place}: {name[:40]!r} cannot be a target's name")
        if score is not None and math.isnan(score):
            raise BadFile(
                f"{place}: the score of {name} is {str(value)[:40]!r}; expected a number from 0 "
                "to 1, so divide marks by the highest possible"
            )
        if score is not None:
            scores[name] = score
    return scores
