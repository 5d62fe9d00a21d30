"""How right a set of predictions is, and how well it knows when it is wrong."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ....router.wire import Json

BINS = 10
THRESHOLDS = (0.0, 0.1, 0.16, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
LEAST_KEPT = 5


class Prediction(NamedTuple):
    label: str
    predicted: str
    probability: float | None
    """Of the predicted class, if a model gave it."""
    confidence: float

    @property
    def right(self) -> bool:
        return self.label == self.predicted


class ClassScore(msgspec.Struct):
    examples: int
    accuracy: float


class Bin(msgspec.Struct):
    """Predictions made with about the same probability."""

    examples: int
    probability: float
    accuracy: float


class Threshold(msgspec.Struct):
    min_confidence: float
    coverage: float
    accuracy: float | None


class Scores(msgspec.Struct):
    accuracy: float
    interval: tuple[float, float]
    examples: int
    classes: dict[str, ClassScore]
    confusion: dict[str, dict[str, int]]
    """By label, then by prediction."""
    calibration_error: float | None
    reliability: list[Bin]
    thresholds: list[Threshold]


class Mistake(msgspec.Struct, rename={"label": "class"}):
    place: str
    text: str
    label: str
    predicted: str
    confidence: float


class Scope(msgspec.Struct):
    """The shares that keep a class: that are neither like no class nor below `min_confidence`."""

    in_scope_kept: float | None
    out_of_scope_kept: float | None
    out_of_scope_examples: int


class Evaluation(Scores):
    """What `turnout eval` finds."""

    model: str
    latency: dict[str, float]
    targets: dict[str, float]
    """The share of requests that each got."""
    mistakes: list[Mistake]
    scope: Scope


def accuracy(predictions: Sequence[Prediction]) -> float | None:
    return round(sum(p.right for p in predictions) / len(predictions), 4) if predictions else None


def wilson(right: int, total: int, z: float = 1.96) -> tuple[float, float]:
    """The 95% interval for a share."""
    centre = (right + z * z / 2) / (total + z * z)
    margin = z * math.sqrt(right * (total - right) / total + z * z / 4) / (total + z * z)
    return round(max(0.0, centre - margin), 4), round(min(1.0, centre + margin), 4)


def threshold_for(predictions: Sequence[Prediction], precision: float) -> float | None:
    """The lowest confidence, in hundredths, from which predictions are that often right."""
    for step in range(100):
        kept = [p.right for p in predictions if p.confidence >= step / 100]
        if len(kept) >= LEAST_KEPT and sum(kept) >= precision * len(kept):
            return step / 100
    return None


def score(predictions: Sequence[Prediction]) -> Scores:
    pairs = Counter((p.label, p.predicted) for p in predictions)
    labels = sorted({p.label for p in predictions})
    columns = labels + sorted({p.predicted for p in predictions} - set(labels))
    confusion = {label: {c: pairs[label, c] for c in columns} for label in labels}

    bins: list[list[Prediction]] = [[] for _ in range(BINS)]
    for p in predictions:
        if p.probability is not None:
            bins[min(BINS - 1, int(p.probability * BINS))].append(p)
    reliability = [
        (len(b), sum(p.probability or 0 for p in b) / len(b), accuracy(b) or 0) for b in bins if b
    ]
    scored = sum(count for count, _, _ in reliability)
    gap = sum(count * abs(said - was) for count, said, was in reliability)

    kept = {t: [p for p in predictions if p.confidence >= t] for t in THRESHOLDS}
    return Scores(
        accuracy=accuracy(predictions) or 0.0,
        interval=wilson(sum(p.right for p in predictions), len(predictions)),
        examples=len(predictions),
        classes={
            label: ClassScore(sum(row.values()), round(row[label] / sum(row.values()), 4))
            for label, row in confusion.items()
        },
        confusion=confusion,
        calibration_error=round(gap / scored, 4) if scored else None,
        reliability=[Bin(count, round(said, 4), was) for count, said, was in reliability],
        thresholds=[
            Threshold(t, round(len(k) / len(predictions), 4), accuracy(k)) for t, k in kept.items()
        ],
    )


def summarise(predictions: Sequence[Prediction]) -> Json:
    """The scores as `--json` prints them."""
    fields: Json = msgspec.to_builtins(score(predictions))
    return fields
