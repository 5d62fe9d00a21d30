"""How right a set of predictions is, and how well their confidence is calibrated."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from .intervals import mean_score

BINS = 10
THRESHOLDS = (0.0, 0.1, 0.16, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
LEAST_KEPT = 5


class Prediction(NamedTuple):
    label: str
    predicted: str
    probability: float | None
    """The probability of the predicted class, if a model gave it."""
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
    """Counts by label, and then by prediction."""
    calibration_error: float | None
    reliability: list[Bin]
    thresholds: list[Threshold]


def share_of(flags: Sequence[bool]) -> float | None:
    return round(sum(flags) / len(flags), 4) if flags else None


def accuracy(predictions: Sequence[Prediction]) -> float | None:
    return share_of([p.right for p in predictions])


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
        interval=mean_score([float(p.right) for p in predictions]).interval,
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
