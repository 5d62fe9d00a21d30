"""Fits a head of anchors, whose leave-one-out scores come in closed form.

Up to MOST_ANCHORS, every example is an anchor and this is exact kernel ridge regression. Past that
all are still learnt from, but only some are anchors (Nyström's method), so a decision's time is
bounded and training's is linear. Nothing is random.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.weights import Floats
from ..families.anchors import RANKS, Anchors, directions, kernel, separated, unit
from .calibration import Doubles, Labels, calibrate

MOST_ANCHORS = 2048
BLOCK_ROWS = 2048
JITTER = 1e-6
"""Keeps the system solvable when two anchors are the same."""


class Fit(NamedTuple):
    head: Anchors
    strength: float
    held_out: Doubles
    """For each judged example, calibrated logits from a head fitted to all the others."""
    likeness: Doubles
    """For each judged example, held out likewise."""
    loss: float


def fit(features: Floats, labels: Labels, judged: int, strengths: Sequence[float]) -> Fit:
    """Keeps the strength with the least loss. Only the first `judged` rows are scored."""
    centre = features[:judged].mean(0)
    x = directions(features, centre).astype(np.float16)  # as they will be stored
    chosen = evenly(labels, MOST_ANCHORS)
    points, y = x[chosen].astype(np.float64), np.eye(labels.max() + 1)[labels]

    def blocks() -> Iterator[tuple[Labels, Doubles]]:
        for rows in np.array_split(np.arange(len(x)), -(-len(x) // BLOCK_ROWS)):
            yield rows, x[rows].astype(np.float64) @ points.T

    gram, covariance = JITTER * np.eye(len(points)), np.zeros((len(points), y.shape[1]))
    for rows, cosines in blocks():
        k = kernel(cosines)
        gram += k.T @ k
        covariance += k.T @ y[rows]
    penalty = kernel(points @ points.T)

    sums = y.T @ features
    means = unit(sums).astype("f4")
    to_means = unit(features) @ means.T
    to_means[range(len(y)), labels] = (unit(features) * unit(sums[labels] - features)).sum(1)

    def with_strength(strength: float) -> Fit:
        inverse = np.linalg.inv(gram + strength * penalty)
        weight = inverse @ covariance
        scores, near = np.empty_like(y), np.empty(len(y))
        for rows, cosines in blocks():
            k = kernel(cosines)
            leverage = (k @ inverse * k).sum(1, keepdims=True)
            fits = y[rows] - (y[rows] - k @ weight) / (1 - leverage)
            others = np.where(rows[:, None] == chosen, -1, cosines)
            scores[rows], near[rows] = separated(fits, others, to_means[rows])
        scores, near = scores[:judged], near[:judged]
        scale, loss = calibrate(scores, labels[:judged])
        usual = np.quantile(near, RANKS, method="weibull")  # whose ranks hold for new requests
        head = Anchors(
            centre, points.astype("f4"), means, weight.astype("f4"), scale, usual.astype("f4")
        )
        return Fit(head, strength, scores * scale, np.interp(near, usual, RANKS), loss)

    return min(map(with_strength, strengths), key=lambda fitted: fitted.loss)


def evenly(labels: Labels, most: int) -> Labels:
    """Picks at most `most` rows, equally from each class and evenly spread within it."""
    by_class = sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len)
    taken: list[int] = []
    for done, rows in enumerate(by_class):  # what a small class leaves, the larger ones share
        share = min(len(rows), (most - len(taken)) // (len(by_class) - done))
        taken += rows[np.arange(share) * len(rows) // share].tolist()
    return np.array(sorted(taken))
