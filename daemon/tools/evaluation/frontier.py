"""Quality against cost: what routing gives at each weight, and what can be had without it.

Cost is the mean price of the chosen targets, as a share of the dearest's. Every rival is compared
with routing on the same requests and at the same cost, so that an interval is of a difference.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import msgspec

from . import intervals
from .intervals import Estimate

Scores = Mapping[str, float]


class Case(NamedTuple):
    earned: Scores
    """By the targets that were tried."""
    predicted: Scores | None
    """Without a look at this request's own scores."""
    length: int
    routed: str | None = None
    """Where it did go. With no prediction, as under a rule, it goes there at any weight."""


class Point(msgspec.Struct):
    """One way to route the requests."""

    cost_weight: float | None
    cost: float
    quality: Estimate
    shares: dict[str, float]
    random_mix: Estimate
    """The quality of the best mix that ignores the request, at no more than this cost."""
    by_length: Estimate
    """Of the same mix, when the longest requests go to its dearer target."""
    gain: Estimate
    """Over the random mix."""
    gain_over_length: Estimate


class Mix(NamedTuple):
    cheap: str
    dear: str
    dear_share: float


class Frontier:
    def __init__(self, cases: Sequence[Case], prices: Mapping[str, float]) -> None:
        """`prices` are relative, and each of their targets has earned some score."""
        self.cases, self.prices = cases, prices
        self.earned = {name: _completed(cases, name) for name in prices}
        self.quality = {name: fmean(scores) for name, scores in self.earned.items()}
        self.best = max(prices, key=lambda name: (self.quality[name], -prices[name]))
        self.hull = self._hull()
        self._switches = [self._switches_of(case) for case in cases]
        self._longest_first = sorted(range(len(cases)), key=lambda i: -cases[i].length)

    def weights(self, count: int) -> list[float]:
        """From 0 to one at which all goes cheapest, evenly spaced in the requests that move."""
        turns = sorted({weight for own in self._switches for weight, _ in own})
        between = [(low + high) / 2 for low, high in pairwise([*turns, 2 * turns[-1]])]
        spread = [between[(len(between) - 1) * step // count] for step in range(count + 1)]
        return sorted({0.0, *(float(f"{weight:.4g}") for weight in spread)})

    def choices(self, weight: float) -> list[str]:
        return [next(name for at, name in reversed(own) if at <= weight) for own in self._switches]

    def outcome(self, choices: Sequence[str]) -> tuple[float, float]:
        """Cost and quality."""
        return fmean(self.prices[name] for name in choices), fmean(self.scores(choices))

    def scores(self, choices: Sequence[str]) -> list[float]:
        return [self.earned[name][i] for i, name in enumerate(choices)]

    def point(self, choices: Sequence[str], cost_weight: float | None) -> Point:
        cost, scores = self.outcome(choices)[0], self.scores(choices)
        mix = self._mix(cost)
        longest = set(self._longest_first[: round(mix.dear_share * len(choices))])
        by_length = self.scores(
            [mix.dear if i in longest else mix.cheap for i in range(len(choices))]
        )
        counts = Counter(choices).most_common()
        return Point(
            cost_weight=cost_weight,
            cost=round(cost, 4),
            quality=intervals.mean_score(scores),
            shares={name: round(count / len(choices), 4) for name, count in counts},
            random_mix=intervals.mean_score(self._mixed(mix)),
            by_length=intervals.mean_score(by_length),
            gain=intervals.mean(self.gains(choices)),
            gain_over_length=intervals.mean(
                [a - b for a, b in zip(scores, by_length, strict=True)]
            ),
        )

    def gains(self, choices: Sequence[str]) -> list[float]:
        """Each request's part in the gain over a random mix, less the worth of its extra cost."""
        cost = self.outcome(choices)[0]
        mix = self._mix(cost)
        dearer_by = self.prices[mix.dear] - self.prices[mix.cheap]
        slope = dearer_by and (self.quality[mix.dear] - self.quality[mix.cheap]) / dearer_by
        return [
            score - mixed - slope * (self.prices[name] - cost)
            for name, score, mixed in zip(
                choices, self.scores(choices), self._mixed(mix), strict=True
            )
        ]

    def apgr(self) -> Estimate | None:
        """The average share of the gap from the cheapest target to the best that is recovered.

        Requests move to the best in the order of their predicted gain, and the average is over
        every share moved. Chance gives 0.5. It means nothing unless there surely is a gap.
        """
        weak, strong = self.hull[0], self.best
        cases = [(i, case.predicted) for i, case in enumerate(self.cases) if case.predicted]
        gaps = [self.earned[strong][i] - self.earned[weak][i] for i, _ in cases]
        if not gaps or not intervals.mean(gaps).is_positive:
            return None
        ranks = _ranks([predicted[strong] - predicted[weak] for _, predicted in cases])
        return intervals.ratio([gap * rank for gap, rank in zip(gaps, ranks, strict=True)], gaps)

    def _hull(self) -> list[str]:
        """The targets that a random mix may use, from the cheapest to the best."""
        return [name for _, name in reversed(_upper_envelope(self.quality, self.prices))]

    def _switches_of(self, case: Case) -> list[tuple[float, str]]:
        if case.predicted:
            return _upper_envelope(case.predicted, self.prices)
        return [(0.0, case.routed or self.best)]

    def _mix(self, cost: float) -> Mix:
        for cheap, dear in pairwise(self.hull):
            low, high = self.prices[cheap], self.prices[dear]
            if cost < high:
                return Mix(cheap, dear, max(0.0, cost - low) / (high - low))
        return Mix(self.best, self.best, 1.0)

    def _mixed(self, mix: Mix) -> list[float]:
        pairs = zip(self.earned[mix.cheap], self.earned[mix.dear], strict=True)
        return [cheap + mix.dear_share * (dear - cheap) for cheap, dear in pairs]


def _upper_envelope(scores: Scores, prices: Mapping[str, float]) -> list[tuple[float, str]]:
    """Each target that is ever chosen as the weight rises from 0, and the weight from which."""
    current = max(prices, key=lambda name: (scores[name], -prices[name]))
    switches = [(0.0, current)]
    while cheaper := [name for name in prices if prices[name] < prices[current]]:
        weight, _, current = min(
            ((scores[current] - scores[n]) / (prices[current] - prices[n]), prices[n], n)
            for n in cheaper
        )
        switches.append((weight, current))
    return switches


def _completed(cases: Sequence[Case], name: str) -> list[float]:
    """A target's score on every request, or a stand-in whose mean over any choice is unbiased.

    This is the doubly robust estimate: the prediction, plus its error where that is known, scaled
    up for where it is not. It assumes that scores are missing by chance.
    """
    known = [case.earned[name] for case in cases if name in case.earned]
    usual, scale = fmean(known), len(cases) / len(known)
    if len(known) == len(cases):
        return known
    guesses = [case.predicted[name] if case.predicted else usual for case in cases]
    return [
        guess + scale * (case.earned.get(name, guess) - guess)
        for case, guess in zip(cases, guesses, strict=True)
    ]


def _ranks(values: Sequence[float]) -> list[float]:
    """Between 0 and 1. Equal values share a rank."""
    ordered = sorted(values)
    return [(bisect_left(ordered, v) + bisect_right(ordered, v)) / 2 / len(values) for v in values]
