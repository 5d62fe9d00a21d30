"""A ridge head for each target's score, where any row may lack some targets' scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .calibration import Doubles

STRENGTHS = (0.1, 0.3, 1.0, 2.0, 4.0, 8.0, 16.0, 40.0, 100.0)


class Heads(NamedTuple):
    weight: Doubles
    bias: Doubles
    strength: float
    held_out: Doubles
    """For each row, every target's score as predicted by heads fitted to all the other rows."""


def fit(features: Doubles, scores: Doubles) -> Heads:
    """`scores` are NaN where missing."""
    known, usual = ~np.isnan(scores), np.nanmean(scores, 0)
    means = known.T @ features / known.sum(0)[:, None]
    weights = np.empty((len(STRENGTHS), *means.shape))
    held_out = np.empty((len(STRENGTHS), *scores.shape))
    patterns, pattern_of = np.unique(known.T, axis=0, return_inverse=True)
    for pattern, rows in enumerate(patterns):  # targets tried on the same rows share the work
        targets = np.flatnonzero(pattern_of == pattern)
        x, y = features - means[targets[0]], np.nan_to_num(scores - usual)[:, targets]
        weights[:, targets], held_out[:, :, targets] = _solve(x, y, rows)

    held_out += usual
    best = int(np.argmin([_loss(scores - predicted) for predicted in held_out]))
    bias = usual - (weights[best] * means).sum(1)
    return Heads(weights[best], bias, STRENGTHS[best], held_out[best])


def _solve(x: Doubles, y: Doubles, rows: NDArray[np.bool_]) -> tuple[Doubles, Doubles]:
    """Weights and leave-one-out predictions at each strength. `y` is 0 outside `rows`.

    Both `x` and `y` are centred on `rows`. The weights are refitted on the other rows, centred
    anew, or those rows' sum would give away the one left out. The prediction is then from the mean
    of all rows: that of the others is lower by the row's own score, and where there is little to
    learn, would rank the rows exactly backwards.
    """
    variances, directions = np.linalg.eigh(x[rows].T @ x[rows])
    rotated = x @ directions
    squares, covariance = rotated**2, rotated.T @ y
    count = rows.sum()
    weights, held_out = [], []
    for strength in STRENGTHS:
        shrink = 1 / (variances + strength)
        coefficients = covariance * shrink[:, None]
        leverage = ((squares @ shrink + 1 / count) * rows)[:, None]
        weights.append((directions @ coefficients).T)
        held_out.append((rotated @ coefficients - leverage * y) / (1 - leverage) + y / (count - 1))
    return np.array(weights), np.array(held_out)


def _loss(errors: Doubles) -> float:
    """Only differences between targets decide a route, so an error that all share is forgiven."""
    shared = np.nanmean(errors, 1) * (np.isfinite(errors).sum(1) > 1)
    return float(np.nansum((errors - shared[:, None]) ** 2))
