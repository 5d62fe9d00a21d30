"""Typed requests from a user's file, with the answers that they should get."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ....router.presets import Presets
from ....router.questions import read_question
from ....router.request import read_typed
from ....router.wire import Json, Question, RequestError, as_text
from ...core.preset_source import read_questions_file
from ...errors import SetupError
from .dataset import canonical
from .labelled import Example
from .tables import BadFile, FileRow

EXPECTED_KEYS = ("answers", "expected", "labels")
LONE_KEYS = ("answer", "label", "class")
"""These may hold the answer to a request's only question."""
WORDS_FOR = ({"no", "0"}, {"yes", "1"})


class TypedCase(NamedTuple):
    place: str
    state: Any
    questions: Json
    """The questions as a request gives them."""
    read: Sequence[Question]
    expected: dict[str, str]
    """The right option of each question that has one, as `options` spells it."""


def are_typed(rows: Sequence[FileRow]) -> bool:
    fields = rows[0].fields
    return isinstance(fields.get("questions"), dict) or (
        "preset" in fields and not fields.keys().isdisjoint(EXPECTED_KEYS)
    )


def options(question: Question) -> list[str]:
    return ["false", "true"] if question.type == "noul" else list(map(as_text, question.labels))


def cases_in(rows: Sequence[FileRow], presets: Presets) -> list[TypedCase]:
    return [_case(row.place, row.fields, presets) for row in rows]


def cases_of(examples: Sequence[Example], path: Path) -> list[TypedCase]:
    """Takes each example's class as its answer to the one question in the file at `path`."""
    name, question = path.stem, read_questions_file(path)
    while isinstance(question, dict) and len(question) == 1 and "type" not in question:
        [(name, question)] = question.items()  # as a request holds it
    try:
        read_question(name, question, "question")
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None
    asked = {"questions": {name: question}}
    return [_case(e.place, asked | {"state": e.subject, "answer": e.label}, {}) for e in examples]


def _case(place: str, fields: Json, presets: Presets) -> TypedCase:
    try:
        state, questions, read = read_typed(fields, presets)
    except RequestError as error:
        raise BadFile(f"{place}: {error}") from None
    keys = EXPECTED_KEYS + LONE_KEYS * (len(read) == 1)
    given: Any = next((fields[key] for key in keys if fields.get(key) is not None), {})
    by_id = {question.id: question for question in read}
    if len(read) == 1 and not isinstance(given, dict):
        given = dict.fromkeys(by_id, given)
    if not isinstance(given, dict) or not given.keys() <= by_id.keys():
        raise BadFile(
            f'{place}: "answers" must be an object whose keys are among {", ".join(by_id)}'
        )
    expected = {
        name: _option(by_id[name], value, place)
        for name, value in given.items()
        if value is not None
    }
    return TypedCase(place, state, questions, read, expected)


def _option(question: Question, value: Any, place: str) -> str:
    """A noul's answer may also be yes or no, and a score's the description of a level."""
    names, word = options(question), canonical(as_text(value))
    if as_text(value) in names:
        return as_text(value)
    for number, name in enumerate(names):
        spellings = {name, as_text(question.labels[number])}
        if question.type == "noul":
            spellings |= WORDS_FOR[number]
        elif question.type == "score":
            spellings.add(question.descriptions[number])
        if word in map(canonical, spellings):
            return name
    raise BadFile(
        f"{place}: {as_text(value)[:40]!r} is not an answer to {question.id}; "
        f"expected one of {', '.join(names)[:400]}"
    )
