"""Means and ratios over requests, with their intervals by the normal approximation."""

import math
from collections.abc import Sequence
from statistics import fmean

import msgspec

Z_95, Z_99 = 1.96, 2.58


class Estimate(msgspec.Struct, frozen=True):
    value: float
    interval: tuple[float, float]

    @property
    def is_positive(self) -> bool:
        """Beyond doubt: its whole interval is."""
        return self.interval[0] > 0

    def shown(self, form: str = ".3f") -> str:
        low, high = self.interval
        return f"{self.value:{form}} ({low:{form}} to {high:{form}})"


def mean(terms: Sequence[float], z: float = Z_95) -> Estimate:
    centre = fmean(terms)
    return _around(centre, z * _standard_error([term - centre for term in terms]))


def mean_score(scores: Sequence[float]) -> Estimate:
    """Two wrong and two right are added to the interval, as Agresti and Coull do for a share.

    Otherwise a few scores that happen to be equal would give it no width.
    """
    centre, (low, high) = round(fmean(scores), 4), mean([*scores, 0, 0, 1, 1]).interval
    return Estimate(centre, (min(centre, max(0.0, low)), max(centre, min(1.0, high))))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    centre = sum(above) / sum(below)
    residuals = [a - centre * b for a, b in zip(above, below, strict=True)]
    return _around(centre, Z_95 * _standard_error(residuals) / abs(fmean(below)))


def _standard_error(residuals: Sequence[float]) -> float:
    return math.hypot(*residuals) / math.sqrt(len(residuals) * max(1, len(residuals) - 1))


def _around(centre: float, margin: float) -> Estimate:
    value, low, high = (round(x, 4) + 0.0 for x in (centre, centre - margin, centre + margin))
    return Estimate(value, (low, high))
