"""Reads a turn in its conversation, as a maximum-entropy Markov model.

Each turn is encoded by itself. The head gives it one row of logits for each condition that it could
be in: which kind of client sent it, and which class the turn before it had. The rows of the
conditions that hold are added. A turn that stands alone has nearly the same class whatever came
before it, and "make it shorter" takes the class of the turn before.
"""

from collections.abc import Sequence
from enum import IntEnum

from ...router.wire.scorer import Client
from .contract import softmax


class Condition(IntEnum):
    """The head's rows. Each holds a logit for every class, then the log odds of a hard request."""

    ALWAYS = 0
    AGENT = 1
    TOOLS = 2
    LATER = 3
    LATER_IN_AGENT = 4
    AFTER_CLASS = 5
    """The first of one row for each class."""


def conditions(client: Client, previous: int | None) -> list[int]:
    """The rows that hold for a turn. `previous` is the class of the turn before it, if any."""
    rows: list[int] = [Condition.ALWAYS]
    if client != "chat":
        rows.append(Condition.AGENT if client == "agent" else Condition.TOOLS)
    if previous is not None:
        rows += Condition.LATER, Condition.AFTER_CLASS + previous
        if client == "agent":
            rows.append(Condition.LATER_IN_AGENT)
    return rows


def head_width(classes: int) -> int:
    return (Condition.AFTER_CLASS + classes) * (classes + 1)


def follow(
    turns: Sequence[Sequence[float]], client: Client, classes: int
) -> tuple[list[float], float]:
    """The last turn's class probabilities and difficulty, given each turn's logits in order."""
    width = classes + 1
    before: dict[int | None, float] = {None: 1.0}
    for logits in turns:
        shares, difficulty = [0.0] * classes, 0.0
        for previous, chance in before.items():
            rows = [logits[row * width : (row + 1) * width] for row in conditions(client, previous)]
            *own, hard = map(sum, zip(*rows, strict=True))
            shares = [total + chance * p for total, p in zip(shares, softmax(own), strict=True)]
            difficulty += chance * softmax([0, hard])[1]
        before = dict(enumerate(shares))
    return [min(share, 1.0) for share in shares], min(difficulty, 1.0)
