"""Turns a head's held-out scores into calibrated probabilities."""

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Labels = NDArray[np.int64]


def probabilities(logits: Doubles) -> Doubles:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def calibrate(scores: Doubles, labels: Labels) -> tuple[float, float]:
    """The scale that makes scores into the likeliest logits, and their log loss.

    As in Platt scaling, n examples are taken to prove a class only to (n + 1) / (n + 2), which
    keeps the scale finite when no example is misjudged.
    """
    doubt = 1 / (len(labels) + 2)
    aim = np.eye(scores.shape[1])[labels] * (1 - doubt) + doubt / scores.shape[1]
    low, high = 0.01, 200.0
    for _ in range(20):  # the loss is convex, so bisect on its slope
        scale = (low * high) ** 0.5
        p = probabilities(scores * scale)
        low, high = (low, scale) if ((p - aim) * scores).sum() > 0 else (scale, high)
    return scale, float(-(aim * np.log(p + 1e-12)).sum(1).mean())
