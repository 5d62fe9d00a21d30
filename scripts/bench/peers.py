"""Turnout, through its daemon, against `laya`, `gliner2` and ONNX Runtime, or OpenVINO too.

    "$(scripts/setup references)/bin/python" scripts/bench/peers.py --suites laya,gliner --rounds 3

Laya and GLiNER are the full-size stand-ins. The two runtimes get token ids and run only the
encoder. The first run builds the stand-ins and exports under build/, which takes minutes.
"""

import argparse
import itertools
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "parity"))

import chart
import engines
import numpy as np
import torch
import transformers
from race import floor, race, stopwatch
from references import GlinerReference, LayaReference
from results import record
from standins import STANDINS, full_gliner, full_laya
from workloads import (
    GLINER_WEIGHTS,
    LAYA_WEIGHTS,
    ROUTE,
    THREE_QUESTIONS,
    TWO_QUESTIONS,
    sized,
    through,
)

from turnout.daemon.cli.bench import one_liners
from turnout.daemon.models.hub import fetch
from turnout.daemon.models.names import DEFAULT_ENCODER
from turnout.daemon.system.hardware import usable_cores
from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.kernels.ops import Graph, Tokens
from turnout.kernels.selfcheck import relative_error
from turnout.router.percentiles import latency
from turnout.scorers.checkpoint import Checkpoint
from turnout.scorers.devices import open_cpu
from turnout.scorers.encoders.modernbert import Config, ModernBert

THREADS = usable_cores()
LAYA_TOKENS = (72, 512)
GLINER_TOKENS = {120: TWO_QUESTIONS, 1000: THREE_QUESTIONS}
RUNTIMES = {
    "ONNX Runtime fp32": engines.onnx_runtime,
    "ONNX Runtime int8": partial(engines.onnx_runtime, int8=True),
}

Results = dict[str, Any]


def runtimes(encoder: Any, name: str) -> dict[str, engines.Engine]:
    path = engines.export(encoder, STANDINS / f"{name}.onnx")
    return {title: start(path, THREADS) for title, start in RUNTIMES.items()}


def daemons(stack: ExitStack, model: object) -> dict[str, Parent]:
    flags = ["--model", str(model), "--allow-truncation", "--precision"]
    return {p: stack.enter_context(Parent([*flags, p])) for p in ("fp32", "int8")}


def footprints(running: dict[str, Parent]) -> Results:
    return {
        p: {"ready_s": round(d.ready_s, 2), "resident_mb": round(d.resident_mb())}
        for p, d in running.items()
    }


def floors(weights: int, tokens: int, stored_bytes: int) -> Results:
    sizes = {"fp32": stored_bytes, "int8": 1}
    return {f"floor {p}": floor(weights, tokens, p, size, THREADS) for p, size in sizes.items()}


def default_classifier(rounds: int) -> Iterator[tuple[str, Results]]:
    folder, laya = fetch(DEFAULT_ENCODER), LayaReference(full_laya())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [request["state"] for request in itertools.islice(one_liners(), 60, 72)]
    ids, states = itertools.cycle(tokenizer(texts)["input_ids"]), itertools.cycle(texts)
    mean_tokens = round(np.mean([len(next(ids)) for _ in texts]))
    peers = runtimes(transformers.AutoModel.from_pretrained(folder, dtype=torch.float32), "default")

    with ExitStack() as stack:
        ours, fresh = daemons(stack, "default"), one_liners()
        daemon = ours["int8"]
        daemon.timed(again := {"state": "Is this cached?"})
        same_length = (
            {"state": f"Write a Go function that adds {n // 900 + 100} to {n % 900 + 100}."}
            for n in itertools.count()
        )
        contestants = {f"Turnout {p}": through(d, fresh, "model") for p, d in ours.items()} | {
            "one length": through(daemon, same_length, "model"),
            "cached": through(daemon, itertools.repeat(again), "cache"),
            "gated": through(daemon, itertools.repeat({"state": "A long text. " * 100}), "gate"),
            "pipelined": lambda: daemon.pipelined(list(itertools.islice(fresh, 400)))[1] / 400,
            "laya": stopwatch(lambda: laya.decide({"state": next(states), "questions": ROUTE})),
            **{name: stopwatch(lambda run=run: run(next(ids))) for name, run in peers.items()},
        }
        yield (
            f"Default classifier, one line ({mean_tokens} tokens)",
            race(contestants, 2 * rounds),
        )

        ask, times = (
            through(daemon, fresh, "model"),
            {"idle": [], "one core busy": [], "20 ms apart": []},
        )
        for _ in range(rounds):
            times["idle"] += [ask() for _ in range(150)]
            times["20 ms apart"] += [time.sleep(0.02) or ask() for _ in range(20)]
            with subprocess.Popen(
                [sys.executable, "-c", "print(flush=True)\nwhile True: pass"],
                stdout=subprocess.PIPE,
            ) as hog:
                try:
                    hog.stdout.readline()
                    times["one core busy"] += [ask() for _ in range(150)]
                finally:
                    hog.kill()
        yield (
            "Default classifier, other conditions",
            {k: latency(v) for k, v in times.items()} | footprints(ours),
        )


def laya_size(rounds: int) -> Iterator[tuple[str, Results]]:
    folder = full_laya()
    laya = LayaReference(folder)
    peers = runtimes(laya.agent.model.encoder, "laya")
    config = Config.read(folder / "encoder/config.json")
    model = ModernBert(config, Checkpoint(folder / "model.safetensors"), "encoder.")
    encoder = open_cpu("int8", THREADS).compile(Graph({"y": model.final_norm(model.states()[-1])}))

    with ExitStack() as stack:
        ours, errors = daemons(stack, folder), []
        for tokens in LAYA_TOKENS:
            request, ids = sized(ours["fp32"], ROUTE, tokens)
            contestants = {
                **{f"Turnout {p}": through(d, itertools.repeat(request)) for p, d in ours.items()},
                "laya": stopwatch(partial(laya.decide, request)),
                **{name: stopwatch(partial(run, ids)) for name, run in peers.items()},
            }
            yield (
                f"Laya-size, {len(ids)} tokens",
                race(contestants, rounds) | floors(LAYA_WEIGHTS, len(ids), 2),
            )
            exact = peers["ONNX Runtime fp32"](ids)
            states = {
                "Turnout int8, %": encoder([Tokens(ids)])["y"],
                "ONNX Runtime int8, %": peers["ONNX Runtime int8"](ids),
            }
            errors.append(
                {"Tokens": len(ids)}
                | {n: 100 * relative_error(y, exact) for n, y in states.items()}
            )
        record("peers-hidden-error", errors)
        yield "Laya-size", footprints(ours)


def gliner_size(rounds: int) -> Iterator[tuple[str, Results]]:
    gliner = GlinerReference(full_gliner())
    with ExitStack() as stack:
        ours = daemons(stack, full_gliner())
        for tokens, questions in GLINER_TOKENS.items():
            request, ids = sized(ours["fp32"], questions, tokens)
            contestants = {
                **{f"Turnout {p}": through(d, itertools.repeat(request)) for p, d in ours.items()},
                "gliner2": stopwatch(partial(gliner.decide, request)),
            }
            yield (
                f"GLiNER-size, {len(ids):,} tokens",
                race(contestants, rounds) | floors(GLINER_WEIGHTS, len(ids), 4),
            )
        yield "GLiNER-size", footprints(ours)


def record_stand_ins(everything: dict[str, Results]) -> None:
    times, memory = [], []
    for title, results in everything.items():
        if title in ("Laya-size", "GLiNER-size"):
            sizes = {f"{p}, MB": own["resident_mb"] for p, own in results.items()}
            memory.append({"Model": title} | sizes)
        elif title.startswith(("Laya-size", "GLiNER-size")):
            packages = dict.fromkeys(("laya", "gliner2"), "`laya` or `gliner2`")
            times.append(
                {"Work": title} | {packages.get(n, n): own["p50_ms"] for n, own in results.items()}
            )
    record("peers-typed", times)
    record("peers-memory", memory)


def main() -> None:
    suites = {"default": default_classifier, "laya": laya_size, "gliner": gliner_size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", default=",".join(suites))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--openvino", action="store_true")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    if options.openvino:
        RUNTIMES["OpenVINO fp32"] = engines.openvino

    torch.set_num_threads(THREADS)
    everything = {}
    for suite in options.suites.split(","):
        for title, results in suites[suite](options.rounds):
            everything[title] = results
            print(
                title,
                *(f"  {name:<28}{value}" for name, value in results.items()),
                sep="\n",
                flush=True,
            )
    if {"Laya-size", "GLiNER-size"} <= everything.keys():
        record_stand_ins(everything)
    if options.chart:
        options.chart.write_text(chart.draw(everything))


if __name__ == "__main__":
    main()
