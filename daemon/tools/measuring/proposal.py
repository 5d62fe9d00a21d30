"""Decides from timings whether a policy's row should change."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .timing import Timing

# Student's t at 97.5%, for 1 to 9 degrees of freedom; the last serves for more.
T_VALUES = (12.71, 4.31, 3.19, 2.78, 2.58, 2.45, 2.37, 2.31, 2.27)
LEAST_SHARE = 0.03


class Verdict(NamedTuple):
    target: str
    why: str


def reply_times(timings: Mapping[str, Sequence[Timing]]) -> dict[str, list[float]]:
    """For each target and request, the time for a reply of one length: saying less is no gain."""
    lengths = [
        statistics.mean(t.tokens for t in same) for same in zip(*timings.values(), strict=True)
    ]
    return {
        name: [
            t.first_token_ms + t.ms_per_token * (n - 1) for t, n in zip(own, lengths, strict=True)
        ]
        for name, own in timings.items()
    }


def judge(current: str, timings: Mapping[str, Sequence[Timing]], router_ms: float) -> Verdict:
    """The fastest target whose gain exceeds noise plus the router's cost, else the current one."""
    times = reply_times(timings)
    means = {name: statistics.mean(values) for name, values in times.items()}
    kept = Verdict(
        current, f"{current} is the fastest measured, at {means[current]:.0f} ms a reply"
    )
    for rival in sorted(means, key=means.__getitem__):
        gains = [ours - theirs for ours, theirs in zip(times[current], times[rival], strict=True)]
        gain = statistics.mean(gains)
        if gain <= 0:
            break
        if len(gains) < 2:
            return Verdict(current, "one request cannot tell a gain from noise")
        spread = T_VALUES[min(len(gains), 10) - 2] * statistics.stdev(gains) / math.sqrt(len(gains))
        noise = max(spread, LEAST_SHARE * means[current])
        figures = (
            f"{rival} takes {means[rival]:.0f} ms a reply against {means[current]:.0f} ms on "
            f"{current}, over {len(gains)} requests: a gain of {gain:.1f} ms, with noise of "
            f"{noise:.1f} ms and a router cost of {router_ms:.1f} ms"
        )
        if gain > noise + router_ms:
            return Verdict(rival, figures)
        kept = Verdict(current, figures)
    return kept
