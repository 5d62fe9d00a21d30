"""Asks typed cases, again with each choice's options in other orders, and scores the answers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ....router.wire import Json, Question, as_text
from ...core.service import Service
from ...errors import SetupError
from ..datasets.typed_cases import TypedCase
from ..reports.terminal import percent, snippet, table
from .routing import ask_all, warn_of

ORDERS: tuple[Callable[[list[Any]], list[Any]], ...] = (
    lambda options: options[::-1],
    lambda options: options[1:] + options[:1],
)
"""The other orders in which a choice is asked. Scores and nouls have a fixed order."""


class Tally(msgspec.Struct):
    asked: int = 0
    labelled: int = 0
    right: int = 0
    accuracy: float | None = None
    reordered: int = 0
    changed: int = 0
    order_change_rate: float | None = None
    """The share of the reordered answers that some order changed."""

    def count(self, right: bool | None, changed: bool | None) -> None:
        self.asked += 1
        if right is not None:
            self.labelled, self.right = self.labelled + 1, self.right + right
            self.accuracy = round(self.right / self.labelled, 4)
        if changed is not None:
            self.reordered, self.changed = self.reordered + 1, self.changed + changed
            self.order_change_rate = round(self.changed / self.reordered, 4)


class TypedEvaluation(Tally, kw_only=True):
    model: str
    requests: int
    refused: int = 0
    questions: dict[str, Tally] = {}


def evaluate(service: Service, cases: Sequence[TypedCase]) -> TypedEvaluation:
    replies = _ask_all(service, cases)
    problems = [own[0]["error"] for own in replies if "error" in own[0]]
    if len(problems) == len(cases):
        raise SetupError(f"{cases[0].place}: {problems[0]}")
    warn_of(problems, "got no answers, which count as wrong")

    by_id: defaultdict[str, Tally] = defaultdict(Tally)
    results = TypedEvaluation(model=service.model.name, requests=len(cases), refused=len(problems))
    for case, own in zip(cases, replies, strict=True):
        for question in case.read:
            given, *others = (_decision(reply, question.id) for reply in own)
            others = [other for other in others if other is not None]
            right = given == case.expected[question.id] if question.id in case.expected else None
            reordered = _has_order(question) and given is not None and others
            changed = set(others) != {given} if reordered else None
            results.count(right, changed)
            by_id[question.id].count(right, changed)
    results.questions = dict(by_id)
    return results


def _ask_all(service: Service, cases: Sequence[TypedCase]) -> list[list[Json]]:
    orderings = [[{"state": c.state, "questions": own} for own in _orderings(c)] for c in cases]
    replies = iter(ask_all(service, [request for own in orderings for request in own], "asking"))
    return [[next(replies) for _ in own] for own in orderings]


def _orderings(case: TypedCase) -> list[Json]:
    """The questions as given, then in each other order. All are kept, as one can sway another."""
    choices = [q for q in case.read if _has_order(q)]
    most = max((len(q.labels) for q in choices), default=1)
    return [case.questions] + [
        case.questions | {q.id: _reordered(case.questions[q.id], order) for q in choices}
        for order in ORDERS[: most - 1]
    ]


def _has_order(question: Question) -> bool:
    return question.type == "choice" and len(question.labels) > 1


def _reordered(question: Json, order: Callable[[list[Any]], list[Any]]) -> Json:
    if shown := question.get("option_order"):
        question = question | {"option_order": order(shown)}
    criteria = question["criteria"]
    if isinstance(criteria, dict):
        return question | {"criteria": dict(order(list(criteria.items())))}
    return question | {"criteria": order(criteria)}


def _decision(reply: Json, name: str) -> str | None:
    if (answer := reply.get("answers", {}).get(name)) is None:
        return None
    if answer["type"] == "noul":
        return "true" if answer["noul"] > 0.5 else "false"
    if answer["type"] == "choice":
        return as_text(answer["choice"])
    return str(max(answer["probabilities"], key=answer["probabilities"].get))


def as_report(results: TypedEvaluation) -> str:
    headline = f"{results.model}: {results.requests} requests"
    if results.labelled:
        headline += f", accuracy {percent(results.accuracy)} of {results.labelled} answers"
    if results.reordered:
        headline += (
            f"\nthe options' order changed {results.changed} of {results.reordered} choices "
            f"({percent(results.order_change_rate)})"
        )
    rows = [
        (snippet(name), own.asked, percent(own.accuracy), percent(own.order_change_rate))
        for name, own in results.questions.items()
    ]
    return f"{headline}\n\n" + table([("question", "asked", "accuracy", "changed by order"), *rows])
