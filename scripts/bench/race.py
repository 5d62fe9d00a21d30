"""Times contestants in turns, so that the machine's moods fall on all of them alike."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from turnout.router.percentiles import latency

Contestant = Callable[[], float]
"""Does the work once and returns its milliseconds."""

SETTLE_S = 0.25  # thread pools spin for a while after their turn
TURN_MS = 150


def stopwatch(work: Callable[[], Any]) -> Contestant:
    def timed() -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    return timed


def race(
    contestants: Mapping[str, Contestant], rounds: int, settle_s: float = SETTLE_S
) -> dict[str, dict[str, float]]:
    """In a turn, a contestant repeats until TURN_MS have passed.

    The first round is a warm-up, and so is the first call of any turn that has more.
    """
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for number in range(rounds + 1):
        for name, contestant in contestants.items():
            time.sleep(settle_s)
            turn, ends = [], time.perf_counter() + TURN_MS / 1000
            while not turn or time.perf_counter() < ends:
                turn.append(contestant())
            times[name] += (turn[1:] or turn) if number else []
    return {name: latency(values) for name, values in times.items()}


@cache
def _limits(threads: int, megabytes: float, avx2: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        program, source = f"{scratch}/floor", Path(__file__).with_name("floor.c")
        target = "-march=haswell" if avx2 else "-march=native"
        subprocess.run(["cc", "-O2", target, "-pthread", source, "-o", program], check=True)
        return json.loads(subprocess.check_output([program, str(threads), str(megabytes)]))


def floor(
    weights: float, tokens: int, precision: str, bytes_each: int, threads: int, avx2: bool = False
) -> dict[str, float]:
    """The least time for the matrix products alone: their arithmetic, or reading their weights."""
    megabytes = weights * bytes_each / 1e6
    limits = _limits(threads, megabytes, avx2)
    arithmetic = 2 * weights * tokens / limits[f"{precision}_gops"] / 1e6
    return {"p50_ms": round(max(arithmetic, megabytes / limits["gb_per_s"]), 3), **limits}
