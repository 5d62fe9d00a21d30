"""Quality against cost: what routing gives at each weight, and what can be had without it.

Cost is a share of what the dearest target would cost alone. Every rival is compared with routing
on the same requests and at the same cost, so that each interval is that of a paired difference.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

import msgspec

from . import intervals
from .intervals import Estimate

ByTarget = Mapping[str, float]


class ScoredRequest(NamedTuple):
    earned: ByTarget
    """The scores of the targets that were tried."""
    predicted: ByTarget | None
    """The scores that were predicted without seeing those."""
    length: int
    routed: str | None = None
    """Where it went. With no prediction, as under a rule, it goes there at any weight."""
    costs: ByTarget | None = None
    """What it costs on each target, if its tokens are known. Otherwise all requests cost alike."""


class OperatingPoint(msgspec.Struct):
    """One way to route the requests."""

    cost_weight: float | None
    cost: float
    quality: Estimate
    shares: dict[str, float]
    random_mix: Estimate
    """The quality of the best mix that ignores the request, at no more than this cost."""
    by_length: Estimate
    """The quality of the same mix, when the longest requests go to its dearer target."""
    gain: Estimate
    """The gain over the random mix."""
    gain_over_length: Estimate


class Mix(NamedTuple):
    cheap: str
    dear: str
    dear_share: float

    def of(self, figures: Mapping[str, Sequence[float]]) -> list[float]:
        """Each request's expected figure under this mix."""
        pairs = zip(figures[self.cheap], figures[self.dear], strict=True)
        return [cheap + self.dear_share * (dear - cheap) for cheap, dear in pairs]


class Frontier:
    def __init__(self, requests: Sequence[ScoredRequest], prices: Mapping[str, float]) -> None:
        """`prices` are relative, and each of their targets has earned some score."""
        self.requests, self.prices = requests, prices
        self.earned = {name: _completed(requests, name) for name in prices}
        self.quality = {name: fmean(scores) for name, scores in self.earned.items()}
        costs = {name: [(request.costs or prices)[name] for request in requests] for name in prices}
        dearest = max(map(fmean, costs.values())) or 1
        self.costs = {name: [cost / dearest for cost in own] for name, own in costs.items()}
        self.cost = {name: fmean(own) for name, own in self.costs.items()}
        self.hull = [name for _, name in reversed(_upper_envelope(self.quality, self.cost))]
        """The targets that a random mix may use, from the cheapest to the best."""
        self.best = self.hull[-1]
        self._switches = [self._switches_of(request) for request in requests]
        self._longest_first = sorted(range(len(requests)), key=lambda i: -requests[i].length)

    def weights(self, count: int) -> list[float]:
        """Weights from 0 until all goes to the cheapest. Each step moves as many requests."""
        turns = sorted({weight for own in self._switches for weight, _ in own})
        between = [(low + high) / 2 for low, high in pairwise([*turns, 2 * turns[-1]])]
        spread = [between[(len(between) - 1) * step // count] for step in range(count + 1)]
        return sorted({0.0, *(float(f"{weight:.4g}") for weight in spread)})

    def choices(self, weight: float) -> list[str]:
        return [next(name for at, name in reversed(own) if at <= weight) for own in self._switches]

    def outcome(self, choices: Sequence[str]) -> tuple[float, float]:
        """Returns the cost and the quality."""
        cost = fmean(self.costs[name][i] for i, name in enumerate(choices))
        return cost, fmean(self.scores(choices))

    def scores(self, choices: Sequence[str]) -> list[float]:
        return [self.earned[name][i] for i, name in enumerate(choices)]

    def point(self, choices: Sequence[str], cost_weight: float | None) -> OperatingPoint:
        cost, scores = self.outcome(choices)[0], self.scores(choices)
        mix = self._mix(cost)
        by_length = self.scores(self._by_length(mix))
        counts = Counter(choices).most_common()
        return OperatingPoint(
            cost_weight=cost_weight,
            cost=round(cost, 4),
            quality=intervals.mean_score(scores),
            shares={name: round(count / len(choices), 4) for name, count in counts},
            random_mix=intervals.mean_score(mix.of(self.earned)),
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
        dearer_by = self.cost[mix.dear] - self.cost[mix.cheap]
        slope = dearer_by and (self.quality[mix.dear] - self.quality[mix.cheap]) / dearer_by
        scores, costs = mix.of(self.earned), mix.of(self.costs)
        spare = cost - fmean(costs)  # what is spent beyond the cost of the best target
        return [
            self.earned[name][i] - scores[i] - slope * (self.costs[name][i] - costs[i] - spare)
            for i, name in enumerate(choices)
        ]

    def apgr(self) -> Estimate | None:
        """The average share of the gap from the cheapest target to the best that is recovered.

        Requests move to the best in the order of their predicted gain, and the average is over
        every share moved. Chance gives 0.5. It means nothing unless the gap is beyond chance.
        """
        weak, strong = self.hull[0], self.best
        requests = [
            (i, request.predicted) for i, request in enumerate(self.requests) if request.predicted
        ]
        gaps = [self.earned[strong][i] - self.earned[weak][i] for i, _ in requests]
        if not gaps or not intervals.mean(gaps).is_positive:
            return None
        ranks = _ranks([predicted[strong] - predicted[weak] for _, predicted in requests])
        return intervals.ratio([gap * rank for gap, rank in zip(gaps, ranks, strict=True)], gaps)

    def _switches_of(self, request: ScoredRequest) -> list[tuple[float, str]]:
        if request.predicted:
            return _upper_envelope(request.predicted, self.prices)
        return [(0.0, request.routed or self.best)]

    def _mix(self, cost: float) -> Mix:
        for cheap, dear in pairwise(self.hull):
            low, high = self.cost[cheap], self.cost[dear]
            if cost < high:
                return Mix(cheap, dear, max(0.0, cost - low) / (high - low))
        return Mix(self.best, self.best, 1.0)

    def _by_length(self, mix: Mix) -> list[str]:
        """Sends the longest requests to the mix's dearer target, until it costs as much."""
        dear, cheap = self.costs[mix.dear], self.costs[mix.cheap]
        extra = [*accumulate((dear[i] - cheap[i] for i in self._longest_first), initial=0.0)]
        count = min(range(len(extra)), key=lambda n: abs(extra[n] - mix.dear_share * extra[-1]))
        longest = set(self._longest_first[:count])
        return [mix.dear if i in longest else mix.cheap for i in range(len(dear))]


def _upper_envelope(scores: ByTarget, prices: Mapping[str, float]) -> list[tuple[float, str]]:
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


def _completed(requests: Sequence[ScoredRequest], name: str) -> list[float]:
    """A target's score on every request, or a stand-in whose mean over any choice is unbiased.

    This is the doubly robust estimate: the prediction, plus its error where that is known, scaled
    up for where it is not. It assumes that scores are missing by chance.
    """
    known = [request.earned[name] for request in requests if name in request.earned]
    usual, scale = fmean(known), len(requests) / len(known)
    if len(known) == len(requests):
        return known
    guesses = [request.predicted[name] if request.predicted else usual for request in requests]
    return [
        guess + scale * (request.earned.get(name, guess) - guess)
        for request, guess in zip(requests, guesses, strict=True)
    ]


def _ranks(values: Sequence[float]) -> list[float]:
    """Ranks from 0 to 1, which equal values share."""
    ordered = sorted(values)
    return [(bisect_left(ordered, v) + bisect_right(ordered, v)) / 2 / len(values) for v in values]
