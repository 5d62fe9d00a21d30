"""Percentiles, for reports, the live page and benchmarks alike."""

import math
from collections.abc import Iterable


def percentiles(values: Iterable[float], *ranks: float) -> list[float]:
    """The value at each rank from 0 to 100, by the nearest-rank method. Empty for no values."""
    if not (ordered := sorted(values)):
        return []
    return [ordered[max(1, math.ceil(len(ordered) * rank / 100)) - 1] for rank in ranks]


def latency(times_ms: Iterable[float]) -> dict[str, float]:
    """The median and the 99th percentile, as `bench` and `eval` print them."""
    found = percentiles(times_ms, 50, 99)
    return {name: round(ms, 4) for name, ms in zip(("p50_ms", "p99_ms"), found, strict=False)}
