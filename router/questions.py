"""Checks typed questions, and turns their JSON into the text that models read."""

from typing import Any

from .wire import Question, RequestError, as_text, invalid

MAX_QUESTIONS = 64
MAX_OPTIONS = 255
MAX_CHARS = 1_000_000

DEFAULT_INSTRUCTIONS = {
    "choice": "Which of the following applies?",
    "score": "Rate this on the scale below.",
    "noul": "Is this true?",
}


def read_questions(questions: Any, state: str = "") -> list[Question]:
    if not isinstance(questions, dict) or not questions:
        raise invalid("questions: expected an object with at least one question")
    _limit("questions", len(questions), MAX_QUESTIONS, "questions")
    read = [
        read_question(name, fields, f"questions.{name[:80]}") for name, fields in questions.items()
    ]
    size = len(state) + sum(
        len(q.id) + len(q.instructions) + sum(len(str(part)) for part in q.labels + q.descriptions)
        for q in read
    )
    _limit("state and questions", size, MAX_CHARS, "characters")
    return read


def read_question(name: str, fields: Any, at: str) -> Question:
    if not name.strip():
        raise invalid("questions: a question's id must not be empty")
    if not isinstance(fields, dict):
        raise invalid(f"{at}: expected an object with a type and criteria")
    kind, criteria = fields.get("type"), fields.get("criteria")
    if kind == "choice":
        labels, descriptions = _choice(criteria, f"{at}.criteria")
    elif kind == "score":
        labels, descriptions = _score(criteria, f"{at}.criteria")
    elif kind == "noul":
        labels, descriptions = _noul_labels(fields.get("labels"), at), _noul(criteria, at)
    else:
        raise invalid(f"{at}.type: expected choice, score or noul, not {as_text(kind)[:40]}")
    if kind != "noul" and fields.get("labels") is not None:
        raise invalid(f"{at}.labels: only a noul takes labels")
    _limit(f"{at}.criteria", len(labels), MAX_OPTIONS, "options")

    order = fields.get("option_order")
    whole = isinstance(order, list) and all(type(i) is int for i in order)
    if order is not None and not (whole and sorted(order) == list(range(len(labels)))):
        raise invalid(f"{at}.option_order: expected each of 0 to {len(labels) - 1} once")

    given = fields.get("instructions")
    instructions = "" if given in (None, [], {}) else as_text(given)
    if not instructions.strip():
        instructions = DEFAULT_INSTRUCTIONS[kind]
    return Question(name, kind, instructions, labels, list(map(_description, descriptions)), order)


def _description(value: Any) -> str:
    return "" if value is None else as_text(value)


def _choice(criteria: Any, at: str) -> tuple[list[Any], list[Any]]:
    if not isinstance(criteria, dict | list) or not criteria:
        raise invalid(f"{at}: a choice needs at least one option")
    if isinstance(criteria, dict):
        return list(criteria), list(criteria.values())
    if not all(isinstance(label, str | int | float) for label in criteria):
        raise invalid(f"{at}: each option in a list must be a string, a number or a boolean")
    if len(set(map(as_text, criteria))) < len(criteria):
        raise invalid(f"{at}: an option is listed twice")
    return criteria, [None] * len(criteria)


def _score(criteria: Any, at: str) -> tuple[list[Any], list[Any]]:
    if not isinstance(criteria, list) or not criteria or None in criteria:
        raise invalid(f"{at}: a score needs a list that describes each level, lowest first")
    return [str(level) for level in range(len(criteria))], criteria


def _noul(criteria: Any, at: str) -> list[Any]:
    criteria = {} if criteria is None else criteria
    if isinstance(criteria, dict):
        sides = {key.lower(): value for key, value in criteria.items()}
        if sides.keys() <= {"false", "true"}:
            return [sides.get("false"), sides.get("true")]
    raise invalid(f'{at}.criteria: a noul takes only "true" and "false"')


def _noul_labels(labels: Any, at: str) -> list[Any]:
    if labels is None:
        return ["false", "true"]
    if isinstance(labels, dict) and labels.keys() == {"false", "true"}:
        words = [
            word.strip() for word in (labels["false"], labels["true"]) if isinstance(word, str)
        ]
        if len(set(words) - {""}) == 2:
            return words
    raise invalid(f'{at}.labels: expected two different words, under "false" and "true"')


def _limit(at: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise RequestError("too_large", f"{at}: {count:,} {unit} are over the limit of {limit:,}")
