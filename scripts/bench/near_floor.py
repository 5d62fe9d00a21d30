"""Times the int8 kernels beside the floor, which is the least time that the hardware allows.

    "$(scripts/setup references)/bin/python" scripts/bench/near_floor.py

Laya and GLiNER are the full-size stand-ins, timed through the daemon. The default model's encoder
is timed alone, in this process.
"""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from race import Contestant, floor, race, stopwatch
from results import Cell, record
from workloads import (
    DEFAULT_WEIGHTS,
    GLINER_WEIGHTS,
    LAYA_WEIGHTS,
    ROUTE,
    THREE_QUESTIONS,
    Json,
    sized,
    through,
)

from turnout.daemon.models.hub import fetch
from turnout.daemon.models.names import DEFAULT_ENCODER
from turnout.daemon.system.hardware import usable_cores
from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.kernels import _native
from turnout.kernels.cpu.native import Native
from turnout.kernels.ops import Graph, Tokens
from turnout.scorers.checkpoint import Checkpoint
from turnout.scorers.encoders.modernbert import Config, ModernBert

THREADS = usable_cores()
PATHS = [path for path in _native.paths(True) if path in ("avx512", "avx2")]
SETTLE_S = 0.02  # Turnout's threads stop spinning when a pass ends
LAYERS = 6

Row = dict[str, Cell]


def row(work: str, path: str, weights: int, tokens: int, run: Contestant, rounds: int) -> Row:
    least = floor(weights, tokens, "int8", 1, THREADS, avx2=path == "avx2")["p50_ms"]
    ms = race({work: run}, rounds, SETTLE_S)[work]["p50_ms"]
    return {
        "Work": work,
        "Path": f"`{path}`",
        "Turnout, ms": ms,
        "Floor, ms": least,
        "Times the floor": ms / least,
    }


def default_encoder(path: str, rounds: int) -> Iterator[Row]:
    def after(pause_ms: int, run: Contestant) -> float:
        if pause_ms:
            time.sleep(pause_ms / 1000)
        return run()

    folder = fetch(DEFAULT_ENCODER)
    config, weights = Config.read(folder / "config.json"), Checkpoint(folder / "model.safetensors")
    graph = Graph({"y": ModernBert(config, weights).states(LAYERS)[-1]})
    program = Native(path, THREADS, "int8").compile(graph)
    for tokens, pause_ms in itertools.product((13, 60), (0, 20)):
        work = f"Six default layers, {tokens} tokens" + ", 20 ms apart" * bool(pause_ms)
        run = stopwatch(partial(program, [Tokens(list(range(1000, 1000 + tokens)))]))
        yield row(work, path, DEFAULT_WEIGHTS, tokens, partial(after, pause_ms, run), rounds)


def stand_in(
    path: str, rounds: int, *, title: str, folder: Path, weights: int, questions: Json, tokens: int
) -> Row:
    flags = ["--model", str(folder), "--precision", "int8", "--scorers", "cpu"]
    with Parent(flags, os.environ | {"TURNOUT_KERNELS": path}) as daemon:
        request, ids = sized(daemon, questions, tokens)
        run = through(daemon, itertools.repeat(request))
        return row(f"{title}, {len(ids):,} tokens", path, weights, len(ids), run, rounds)


def main() -> None:
    from standins import full_gliner, full_laya

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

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
        rows += default_encoder(path, rounds)
        rows.append(laya(path, 4 * rounds, folder=full_laya()))
        rows.append(gliner(path, rounds, folder=full_gliner()))
    record("kernels", rows)


if __name__ == "__main__":
    main()
