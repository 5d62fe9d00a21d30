"""Times the int8 kernels beside a release's, and beside the least that the hardware allows.

    "$(scripts/setup references)/bin/python" scripts/bench/near_floor.py RELEASE

RELEASE is another checkout, with its extension built. Laya and GLiNER are the full-size stand-ins,
timed through the daemon. The default model's encoder is timed alone, by one_pass.py.
"""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from race import Contestant, floor, race
from results import Cell, record
from workloads import (
    DEFAULT_WEIGHTS,
    GLINER_WEIGHTS,
    LAYA_WEIGHTS,
    ROOT,
    ROUTE,
    THREE_QUESTIONS,
    Checkout,
    Json,
    sized,
    through,
)

from turnout.daemon.models.hub import fetch
from turnout.daemon.models.names import DEFAULT_ENCODER
from turnout.daemon.system.hardware import usable_cores
from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.kernels import _native

THREADS = usable_cores()
PATHS = [path for path in _native.paths(True) if path in ("avx512", "avx2")]
SETTLE_S = 0.02  # Turnout's threads stop spinning when a pass ends

Row = dict[str, Cell]
Environments = Mapping[str, Mapping[str, str]]


def row(work: str, path: str, least: float, contestants: dict[str, Contestant], rounds: int) -> Row:
    before, now = (times["p50_ms"] for times in race(contestants, rounds, SETTLE_S).values())
    return {
        "Work": work,
        "Path": f"`{path}`",
        "Release, ms": before,
        "Now, ms": now,
        "Speed-up": before / now,
        "Floor, ms": least,
        "Now over the floor": now / least,
    }


def least_ms(weights: int, tokens: int, path: str) -> float:
    return floor(weights, tokens, "int8", 1, THREADS, avx2=path == "avx2")["p50_ms"]


def default_encoder(envs: Environments, path: str, rounds: int) -> Iterator[Row]:
    def one_pass(child: subprocess.Popen[str], tokens: int, pause_ms: int) -> float:
        print(tokens, pause_ms, file=child.stdin, flush=True)
        return float(child.stdout.readline())

    script = Path(__file__).with_name("one_pass.py")
    command = [sys.executable, "-P", script, fetch(DEFAULT_ENCODER), str(THREADS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        children = {
            name: stack.enter_context(subprocess.Popen(command, env=env, **pipes))
            for name, env in envs.items()
        }
        for tokens, pause_ms in itertools.product((13, 60), (0, 20)):
            work = f"Six default layers, {tokens} tokens" + ", 20 ms apart" * bool(pause_ms)
            asks = {n: partial(one_pass, child, tokens, pause_ms) for n, child in children.items()}
            yield row(work, path, least_ms(DEFAULT_WEIGHTS, tokens, path), asks, rounds)


def stand_in(
    envs: Environments,
    path: str,
    rounds: int,
    *,
    title: str,
    folder: Path,
    weights: int,
    questions: Json,
    tokens: int,
) -> Iterator[Row]:
    flags = ["--model", str(folder), "--precision", "int8", "--scorers", "cpu"]
    with ExitStack() as stack:
        daemons = {name: stack.enter_context(Parent(flags, env)) for name, env in envs.items()}
        request, ids = sized(daemons["now"], questions, tokens)
        asks = {name: through(d, itertools.repeat(request)) for name, d in daemons.items()}
        least = least_ms(weights, len(ids), path)
        yield row(f"{title}, {len(ids):,} tokens", path, least, asks, rounds)


def main() -> None:
    from standins import full_gliner, full_laya

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    checkouts = {"release": Checkout(options.release), "now": Checkout(ROOT)}
    laya = partial(stand_in, title="Laya-size", weights=LAYA_WEIGHTS, questions=ROUTE, tokens=72)
    gliner = partial(
        stand_in,
        title="GLiNER-size",
        weights=GLINER_WEIGHTS,
        questions=THREE_QUESTIONS,
        tokens=1000,
    )
    rows: list[Row] = []
    for path in PATHS:
        envs = {name: own.env | {"TURNOUT_KERNELS": path} for name, own in checkouts.items()}
        rows += default_encoder(envs, path, options.rounds)
        rows += laya(envs, path, 4 * options.rounds, folder=full_laya())
        rows += gliner(envs, path, options.rounds, folder=full_gliner())
    record("kernels", rows)


if __name__ == "__main__":
    main()
