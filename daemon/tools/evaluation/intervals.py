"""Means and ratios over requests, each with its confidence interval."""

import math
from collections.abc import Hashable, Sequence
from statistics import fmean, pvariance

import msgspec

Z_95, Z_99 = 1.96, 2.58
T_95 = dict(enumerate((12.71, 4.31, 3.19, 2.78, 2.58, 2.45, 2.37, 2.31, 2.27), start=2))
"""Student's t, by the number of terms. Beyond these, the normal approximation is used."""


class Estimate(msgspec.Struct, frozen=True):
    value: float
    interval: tuple[float, float]

    @property
    def is_positive(self) -> bool:
        """Whether the whole interval is above 0."""
        return self.interval[0] > 0

    def shown(self, form: str = ".3f") -> str:
        low, high = self.interval
        return f"{self.value:{form}} ({low:{form}} to {high:{form}})"


def mean(terms: Sequence[float], z: float = Z_95) -> Estimate:
    centre, reach = fmean(terms), max(z, T_95.get(len(terms), 0))
    margin = reach * _standard_error([term - centre for term in terms])
    return _rounded(centre, centre - margin, centre + margin)


def mean_score(scores: Sequence[float]) -> Estimate:
    """Wilson's interval, for scores from 0 to 1. It has a width even if they are all equal."""
    value, count, pull = fmean(scores), len(scores), Z_95**2 / len(scores)
    centre = (value + pull / 2) / (1 + pull)
    margin = Z_95 * math.sqrt((pvariance(scores, value) + pull / 4) / count) / (1 + pull)
    return _rounded(value, min(value, max(0, centre - margin)), max(value, min(1, centre + margin)))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """The ratio of two sums whose terms are paired by request."""
    centre = sum(above) / sum(below)
    residuals = [a - centre * b for a, b in zip(above, below, strict=True)]
    margin = Z_95 * _standard_error(residuals) / abs(fmean(below))
    return _rounded(centre, centre - margin, centre + margin)


def score_ratio(
    above: Sequence[float], below: Sequence[float], clusters: Sequence[Hashable]
) -> Estimate:
    """A ratio of scores. Its interval counts one more loss and one more win than were seen.

    Otherwise two targets that happened to agree on a few requests would be proved equal. The terms
    of a cluster may share their luck, so it also covers the interval of the clusters' sums.
    """
    sums: dict[Hashable, tuple[float, float]] = {}
    for cluster, ours, theirs in zip(clusters, above, below, strict=True):
        so_far = sums.get(cluster, (0, 0))
        sums[cluster] = so_far[0] + ours, so_far[1] + theirs
    ends = [value := sum(above) / sum(below)]
    for pairs in (zip(above, below, strict=True), sums.values()):
        ends += ratio(*zip(*pairs, (0, 1), (1, 0), strict=True)).interval
    return _rounded(value, max(0, min(ends)), max(ends))


def _standard_error(residuals: Sequence[float]) -> float:
    return math.hypot(*residuals) / math.sqrt(len(residuals) * max(1, len(residuals) - 1))


def _rounded(*figures: float) -> Estimate:
    value, low, high = (round(figure, 4) + 0.0 for figure in figures)
    return Estimate(value, (low, high))
