"""What the supervisor and a scorer exchange. See docs/reference/scorers.md."""

import math
from collections.abc import Collection
from typing import Any, Literal

import msgspec

from .errors import Code, Json

PROTOCOL = 1
MIN_LIKENESS = 0.1
"""The default likeness below which a request counts as belonging to no class."""
LONG_DOC = "long_doc"

Client = Literal["chat", "agent", "tools"]
"""What sent a request: a coding agent, an assistant with other tools, or a chat with none."""


def confidence(probabilities: Collection[float]) -> float:
    """1 - H(p) / ln n: 0 when all are equal, 1 when one is certain."""
    if len(probabilities) < 2:
        return 1.0
    entropy = -sum(p * math.log(p) for p in probabilities if p > 0)
    return min(1.0, max(0.0, 1 - entropy / math.log(len(probabilities))))


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    """A typed question, checked, with everything that a model reads turned to text."""

    id: str
    type: Literal["choice", "score", "noul"]
    instructions: str
    labels: list[Any]
    """A choice's options, a score's "0" to "n-1", or a noul's words for false and for true."""
    descriptions: list[str]
    order: list[int] | None = None
    """The order in which Laya is shown the options."""
    examples: dict[str, list[str]] = {}
    """Sample requests for some of a choice's options."""


class Job(msgspec.Struct, omit_defaults=True):
    """A line from the supervisor to a scorer."""

    id: int
    op: Literal["classify", "decide", "logits", "tokens", "ping", "cancel"]
    text: str = ""
    questions: list[Question] = []
    keep_end: bool = False
    """The state was a list, such as a conversation, so truncation keeps its end."""
    past_gate: bool = False
    """The text to classify is long, so the answer may also give `long_doc` a probability."""
    client: Client = "chat"
    turns: list[str] = []
    """The user's turns that the class depends on, oldest first, if there is more than `text`."""


class Report(msgspec.Struct, omit_defaults=True):
    """A line from a scorer: that it is ready or cannot start, an answer, or a sign of life."""

    id: int | None = None
    probabilities: dict[str, float] | None = None
    result: Json | None = None
    error: str | None = None
    code: Code = "internal"
    declined: bool = False
    """Another scorer should take this job. If `ready` is false, this one takes no jobs at all."""
    alive: bool = False
    ready: bool | None = None
    kernels: str | None = None
    precision: str | None = None
    interleaves: bool = False
    """The scorer can answer routes, and obey `cancel`, while it works on typed questions."""
    scores: dict[str, float] | None = None
    """From a model trained on outcomes, in place of probabilities: each target's, from 0 to 1."""
    likeness: float | None = None
    """Beside `probabilities`: from 0 to 1, how like its class the request is. See MIN_LIKENESS."""
    difficulty: float | None = None
    """Beside `probabilities`: the chance that a model of 1 to 4B parameters would answer badly."""


class Assignment(msgspec.Struct, frozen=True):
    """What a built-in scorer is started with."""

    device: str
    family: str
    folder: str
    encoder: str | None = None
    precision: str = "auto"
    threads: int = 1
    allow_truncation: bool = False
    max_tokens: int = 4096
    on_trial: bool = False
    """`--scorers auto` chose the device, so the scorer withdraws unless it beats the CPU."""
