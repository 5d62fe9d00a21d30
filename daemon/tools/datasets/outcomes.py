"""Requests, each with the scores that targets earned on it, from a user's file."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from ....router.wire import Json, RequestError, decode
from ...system.logs import log
from .dataset import CLASS, Column, Dataset, canonical
from .tables import PADDING, BadFile, FileRow, column_key

MOST_TARGETS = 64
LONGEST_NAME = 200

PREFIX = re.compile(r"scores?[.:_ ]\s*(?=\S)", re.IGNORECASE)
WORDS = {"true": 1.0, "yes": 1.0, "pass": 1.0, "false": 0.0, "no": 0.0, "fail": 0.0}
MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
TARGET = Column("target", ("target",), ("model",))


class Trial(NamedTuple):
    """One request, tried on some targets."""

    place: str
    subject: str | Json
    scores: dict[str, float]
    tokens: Mapping[str, tuple[int, int]] = {}
    """The input and output tokens that each target reported, if `measure` collected it."""


def holds_outcomes(data: Dataset, *, wanted: bool = False) -> bool:
    """A file that has both classes and scores is one of classes, unless outcomes are `wanted`."""
    rows, nested = data.rows, any("scores" in row.fields for row in data.rows)
    if data.label.named and not wanted:
        return False
    if not wanted and any(key in row.fields for row in rows for key in data.label.usual):
        if nested:
            log.warning('the rows have classes, so their "scores" are read only with --price')
        return False
    if nested or _is_long(rows):
        return True
    return len(_score_columns(data)) > any(key in rows[0].fields for key in CLASS.others)


def trials_in(data: Dataset, known: Collection[str] = ()) -> list[Trial]:
    """A target is spelt as the first of the `known` names that differs from it only in case."""
    requests = data.requests()
    given = _given(data, [row for row, _ in requests], known)
    spelling = {canonical(name): name for name in reversed([*known])}
    trials = []
    for (row, subject), fields in zip(requests, given, strict=True):
        scores = _checked(row.place, fields)
        renamed = {n if n in known else spelling.get(canonical(n), n): scores[n] for n in scores}
        if len(renamed) == len(scores):  # or else the check for look-alikes names them
            scores = renamed
        trials.append(Trial(row.place, subject, scores, _tokens(row)))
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
    log.info("%s: reading the scores of %s", data.path, ", ".join(targets))
    scored = [trial for trial in trials if trial.scores]
    if unscored := len(trials) - len(scored):
        log.warning("%s: %d rows have no score, and are left out", data.path, unscored)
    return scored


def targets_of(trials: Sequence[Trial]) -> list[str]:
    return sorted({name for trial in trials for name in trial.scores})


def read_score(value: Any) -> float | None:
    """Returns None for a missing score, and NaN for a value that is not a score."""
    word = str(value).strip(PADDING).lower()
    if word in MISSING:
        return None
    with suppress(ValueError):
        number = float(word.removesuffix("%").replace(",", ".")) / (100 if "%" in word else 1)
        return number if 0 <= number <= 1 else math.nan
    return WORDS.get(word, math.nan)


def _given(data: Dataset, rows: Sequence[FileRow], known: Collection[str]) -> Iterator[Any]:
    """Each row's scores by target. A column named for a known target always holds scores."""
    if any("scores" in row.fields for row in rows):
        return (_nested(row.fields.get("scores")) for row in rows)
    if _is_long(rows):
        target = TARGET.found_in(rows)
        return ({str(target.value(row) or ""): row.fields.get("score")} for row in rows)
    columns = _score_columns(data)
    if not any(map(PREFIX.match, columns)):
        columns = {column_key(n): n for n in known if column_key(n) in rows[0].fields} | columns
    return ({name: row.fields.get(key) for key, name in columns.items()} for row in rows)


def _tokens(row: FileRow) -> dict[str, tuple[int, int]]:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(row.fields.get("tokens"), dict[str, tuple[int, int]], strict=False)
    return {}


def _nested(scores: Any) -> Any:
    if isinstance(scores, str):  # a table's cell, as JSON or as Python prints a dictionary
        with suppress(RequestError):
            return decode((scores if '"' in scores else scores.replace("'", '"')).encode())
    return scores


def _is_long(rows: Sequence[FileRow]) -> bool:
    """Whether the table has a row for each pair of a request and a target."""
    return "score" in rows[0].fields and any(key in rows[0].fields for key in TARGET.keys)


def _score_columns(data: Dataset) -> dict[str, str]:
    """The target of each column headed `scores.NAME`, or else of each that mostly holds scores."""
    rows = data.rows
    spelling = {key: name for key, name in (rows[0].spelling or {}).items() if key}
    if headed := {k: PREFIX.sub("", name, 1) for k, name in spelling.items() if PREFIX.match(name)}:
        return headed

    def holds_scores(key: str) -> bool:
        cells = [s for row in rows if (s := read_score(row.fields.get(key))) is not None]
        return 2 * sum(map(math.isnan, cells)) < len(cells)

    others = (*data.text.keys, *CLASS.keys, "answer", "id")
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
