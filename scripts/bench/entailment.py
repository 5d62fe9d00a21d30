"""Races `--model nli`, through the daemon's pipes, against transformers in the same process."""

import sys
from functools import partial
from pathlib import Path

import torch
from race import race, stopwatch
from results import record

from turnout.daemon.models.names import resolve
from turnout.daemon.system.hardware import usable_cores
from turnout.daemon.tools.measuring.stopwatch import Parent

sys.path.append(str(Path(__file__).parents[1] / "parity"))
from cases import TICKET
from sequences import Reference

ROUNDS = 4
TOPICS = ("billing", "shipping", "a fault", "a new order")
SHAPES = {
    "noul, one sentence": (TICKET, TOPICS[:1]),
    "choice of 4, one sentence": (TICKET, TOPICS),
    "noul, a paragraph": (" ".join([TICKET] * 5), TOPICS[:1]),
    "noul, a page": (" ".join([TICKET] * 22), TOPICS[:1]),
}


def main() -> None:
    torch.set_num_threads(usable_cores())
    reference, rows = Reference(resolve("nli").folder), []
    with (
        Parent(["--model", "nli", "--precision", "fp32"]) as fp32,
        Parent(["--model", "nli", "--precision", "int8"]) as int8,
    ):
        for shape, (state, topics) in SHAPES.items():
            hypotheses = [f"This text is about {topic}." for topic in topics]
            noul = {"type": "noul", "criteria": {"true": hypotheses[0]}}
            question = {"type": "choice", "criteria": topics} if len(topics) > 1 else noul
            request = {"state": state, "questions": {"q": question}}
            contestants = {
                "transformers": stopwatch(partial(reference.run, state, hypotheses)),
                "fp32": stopwatch(partial(fp32.timed, request)),
                "int8": stopwatch(partial(int8.timed, request)),
            }
            ms = {name: times["p50_ms"] for name, times in race(contestants, ROUNDS).items()}
            rows.append(
                {
                    "Request": shape,
                    "Tokens": int8.timed(request)[0]["usage"]["input_tokens"],
                    "transformers FP32, ms": ms["transformers"],
                    "FP32, ms": ms["fp32"],
                    "int8, ms": ms["int8"],
                    "int8's speed over transformers": ms["transformers"] / ms["int8"],
                }
            )
    record("entailment", rows)


if __name__ == "__main__":
    main()
