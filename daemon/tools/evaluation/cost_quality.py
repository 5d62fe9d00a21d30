"""Picks a weight for the user's goal, and decides whether routing pays at all."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec

from . import intervals
from .frontier import Frontier, OperatingPoint
from .intervals import Estimate

KEEP_QUALITY = 0.99
WEIGHTS_TRIED, WEIGHTS_SHOWN = 100, 20
ALL_BUT = 0.02
"""Sending all but this share of requests to one target does not count as routing."""
SLACK = 1e-9
HELD_OUT_SPREAD = math.sqrt(2)
"""Two like requests each shape the other's held-out prediction, so their luck counts twice."""


class Goal(NamedTuple):
    keep_quality: float = KEEP_QUALITY
    """The share of the best target's quality to keep, at the least cost."""
    budget: float | None = None
    """If given, the most to spend, as a share of the dearest target's cost."""


class TargetAlone(msgspec.Struct):
    """One target that takes every request."""

    price: float
    cost: float
    quality: Estimate
    scored: int


class CostQuality(msgspec.Struct):
    examples: int
    targets: dict[str, TargetAlone]
    best: str
    routed: OperatingPoint
    curve: list[OperatingPoint]
    mean_gain: Estimate
    """The gain over a random mix along the whole curve, with its 99% interval."""
    apgr: Estimate | None
    pays: bool
    why_not: str | None
    single: str
    """The target to use alone, without routing."""
    costs_from: Literal["tokens", "prices"] | None
    """What the costs rest on. With no prices it is None, and they mean nothing."""


def single_for(frontier: Frontier, goal: Goal) -> str:
    prices, quality = frontier.cost, frontier.quality
    if goal.budget is not None:
        affordable = [name for name in prices if prices[name] <= goal.budget + SLACK]
        return max(affordable, key=lambda name: (quality[name], -prices[name]))
    wanted = min(1.0, goal.keep_quality) * quality[frontier.best]
    good = [name for name in prices if quality[name] >= wanted] or [frontier.best]
    return min(good, key=lambda name: (prices[name], -quality[name]))


def weight_for(frontier: Frontier, goal: Goal) -> float:
    outcomes = {w: frontier.outcome(frontier.choices(w)) for w in frontier.weights(WEIGHTS_TRIED)}
    limit = 1.0 if goal.budget is None else goal.budget
    affordable = [w for w, (cost, _) in outcomes.items() if cost <= limit + SLACK]
    top = max(affordable or [max(outcomes)], key=lambda weight: (outcomes[weight][1], weight))
    if goal.budget is not None:
        return top
    # It stops at the first shortfall, so that a lucky point further on is not trusted.
    wanted = goal.keep_quality * frontier.quality[frontier.best] - SLACK
    dearer_first = (weight for weight in outcomes if weight >= top)
    return max(takewhile(lambda weight: outcomes[weight][1] >= wanted, dearer_first), default=top)


def assess(
    frontier: Frontier,
    prices: Mapping[str, float],
    choices: Sequence[str],
    cost_weight: float | None,
    goal: Goal | None = None,
) -> CostQuality:
    """Assesses routing as in `choices`. A `goal` means that training made them to meet it."""
    swept = {w: frontier.choices(w) for w in frontier.weights(WEIGHTS_SHOWN)}
    if not any(request.predicted for request in frontier.requests):
        swept = {}
    along = zip(*map(frontier.gains, swept.values() or [choices]), strict=True)
    z = intervals.Z_99 * (HELD_OUT_SPREAD if goal else 1)
    mean_gain = intervals.mean(list(map(fmean, along)), z)
    routed = frontier.point(choices, cost_weight)
    why_not = _why_not(frontier, routed, mean_gain, goal)
    basis: Literal["tokens", "prices"] = "tokens" if frontier.requests[0].costs else "prices"
    return CostQuality(
        examples=len(choices),
        targets={
            name: _single(frontier, name, prices[name])
            for name in sorted(prices, key=prices.__getitem__)
        },
        best=frontier.best,
        routed=routed,
        curve=[frontier.point(own, weight) for weight, own in swept.items()],
        mean_gain=mean_gain,
        apgr=frontier.apgr(),
        pays=why_not is None,
        why_not=why_not,
        single=single_for(frontier, goal or Goal()),
        costs_from=basis if any(prices.values()) else None,
    )


def _single(frontier: Frontier, name: str, price: float) -> TargetAlone:
    quality = intervals.mean_score(frontier.earned[name])
    scored = sum(name in request.earned for request in frontier.requests)
    return TargetAlone(price, round(frontier.cost[name], 4), quality, scored)


def _why_not(
    frontier: Frontier, routed: OperatingPoint, mean_gain: Estimate, goal: Goal | None
) -> str | None:
    name, share = next(iter(routed.shares.items()))
    if not mean_gain.is_positive:
        return "it shows no gain over a random mix of the targets, beyond what chance would give"
    if share >= 1 - ALL_BUT:
        return f"it can beat a random mix, but here it sends {share:.0%} of requests to {name}"
    if routed.gain.value <= 0:
        return "at this cost_weight it is no better than a random mix of the targets"
    if goal and goal.budget is None:
        wanted = min(1.0, goal.keep_quality) * frontier.quality[frontier.best]
        if routed.quality.value < round(wanted, 4):
            return f"no cost_weight keeps {goal.keep_quality:.1%} of the quality of {frontier.best}"
    return None
