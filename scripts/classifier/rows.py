"""The training rows, the conversations that each is trained in, and slips as in real typing."""

import json
import random
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from turnout.router.wire import Json
from turnout.router.wire.scorer import Client

HELD_OUT_ONE_IN = 20
LONG_CHARS = 800
FEWEST_BYTES = 20
"""A shorter request may be a fragment, which would lean on any turn before it."""

# How much a case counts, where a request in a chat of its own counts 1.
WRITTEN_TURN = 2.0
AS_A_LATER_TURN = 0.1
LEAVING_CODE = 0.02
WITH_OTHER_TOOLS = 0.05
WORK_IN_AN_AGENT = 0.05
NO_WORK_IN_AN_AGENT = 0.01
NO_WORK_LATER_IN_AN_AGENT = 0.001
STAYING = 2.0
"""Where a later turn could be of two classes, that of the turn before is this much more likely."""


class Case(NamedTuple):
    """The right answer to a text in one kind of conversation."""

    client: Client
    previous: int | None
    """The class of the turn before."""
    shares: list[float]
    """Of each class. They are split where the request is ambiguous."""
    difficulty: float | None
    weight: float


class Row(NamedTuple):
    text: str
    label: int
    document: bool | None
    """Whether it is a job over a supplied document, if that was labelled."""
    cases: list[Case]
    """The first is the one that was written, and the rest follow from it."""

    @property
    def is_long(self) -> bool:
        return len(self.text) >= LONG_CHARS


def read_rows(folder: str, in_context: bool = False) -> tuple[list[str], list[Row], list[Row]]:
    """The classes, the training rows and those held out, which a line's text alone picks."""
    paths = sorted((Path(__file__).parent / folder).glob("*.jsonl"), reverse=True)
    lines = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    classes = sorted({turn["class"] for line in lines for turn in turns_of(line)})
    unique = {(line.get("client"), _key(line)): line for line in lines}
    sides: tuple[list[Row], list[Row]] = [], []
    for line in unique.values():
        sides[is_held_out(line)].extend(_rows(line, classes, in_context))
    return classes, *sides


def turns_of(line: Json) -> list[Json]:
    turns: list[Json] = line.get("turns", [line])
    return turns


def is_held_out(line: Json) -> bool:
    return zlib.crc32(_key(line).encode()) % HELD_OUT_ONE_IN == 0


def _key(line: Json) -> str:
    return "\n".join(turn["text"] for turn in turns_of(line)).casefold()


def _rows(line: Json, classes: list[str], in_context: bool) -> Iterator[Row]:
    previous = None
    for turn in turns_of(line):
        label, soft = classes.index(turn["class"]), turn.get("soft", {turn["class"]: 1.0})
        shares = _staying([soft.get(name, 0.0) for name in classes], previous)
        weight = WRITTEN_TURN if "turns" in line else 1.0
        case = Case(line.get("client", "chat"), previous, shares, turn.get("difficulty"), weight)
        others = _other_cases(turn["text"], case, classes.index("code")) if in_context else ()
        document = turn.get("document", False if turn["class"] == "code" else None)
        yield Row(turn["text"], label, document, [case, *others])
        previous = label


def _other_cases(text: str, case: Case, code: int) -> Iterator[Case]:
    """What a turn of a chat implies for other conversations."""
    if case.client != "chat":
        return
    is_code = case.shares[code] > 0.5
    if is_code:
        for previous in (None, code) if case.previous is None else (code,):
            yield Case("agent", previous, case.shares, None, WORK_IN_AN_AGENT)
    if case.previous is not None:
        return
    yield case._replace(client="tools", weight=WITH_OTHER_TOOLS)
    if len(text.encode()) < FEWEST_BYTES:
        return
    for previous in range(len(case.shares)):
        weight = LEAVING_CODE if previous == code and not is_code else AS_A_LATER_TURN
        yield Case("chat", previous, _staying(case.shares, previous), case.difficulty, weight)
    if not is_code and max(case.shares) == 1:
        yield case._replace(client="agent", weight=NO_WORK_IN_AN_AGENT)
        for previous in range(len(case.shares)):
            weight = NO_WORK_LATER_IN_AN_AGENT
            yield case._replace(client="agent", previous=previous, weight=weight)


def _staying(shares: list[float], previous: int | None) -> list[float]:
    tilted = [share * (STAYING if label == previous else 1) for label, share in enumerate(shares)]
    return [share / sum(tilted) for share in tilted]


def roughen(text: str, rng: random.Random) -> str:
    """The same request from another typist, so that case and punctuation predict nothing."""
    draw = rng.random()
    if draw < 0.2:
        text = text.lower().rstrip("?.!")
    elif draw < 0.4:
        text = text[0].upper() + text[1:]
        if text[-1].isalnum() and text[-1].isascii():
            asks = re.match(r"(Wh|How|Is |Are |Can |Do |Does |Did )", text)
            text += "?" if asks else "."
    if rng.random() < 0.15 and len(text) > 20:
        at = rng.randrange(1, len(text) - 2)
        text = text[:at] + rng.choice([text[at + 1], text[at + 1] + text[at]]) + text[at + 2 :]
    return text
