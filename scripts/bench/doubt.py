"""How well routes of your own know when they may be wrong: calibration, and likeness.

.venv/bin/python scripts/bench/doubt.py TRAIN.jsonl TEST.jsonl OTHER.jsonl

For each size it draws sets of classes from TEST, whose remaining classes are then out of scope but
on the same subject. OTHER holds requests on other subjects.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import results

from turnout import Router
from turnout.daemon.tools.datasets.labelled import Example, read_examples
from turnout.daemon.tools.evaluation.scores import Prediction, score

DESCRIBED_DRAWS = {3: 40, 10: 8, 58: 2}
TRAINED_DRAWS = {10: 2, 58: 1}
STRAYS_A_SIZE = 300


def measure(
    routers: Iterator[tuple[Router, list[str]]],
    draws: int,
    test: list[Example],
    other: list[Example],
) -> dict[str, results.Cell]:
    rng, predictions = random.Random(0), []
    kept: dict[str, list[bool]] = {}
    for router, classes in routers:
        groups = {
            "in scope": [e for e in test if e.label in classes],
            "same subject": [e for e in test if e.label not in classes],
            "other subjects": other,
        }
        for group, examples in groups.items():
            if group != "in scope":
                examples = rng.sample(examples, min(len(examples), STRAYS_A_SIZE // draws))
            for example in examples:
                reply = router.route(example.subject)
                kept.setdefault(group, []).append(reply["device"] in classes)
                if group == "in scope":
                    top = max(reply["probabilities"].values())
                    predictions.append(Prediction(example.label, reply["class"], top, 0))
    scores = score(predictions)
    return {
        "Accuracy, %": 100 * scores.accuracy,
        "Mean probability, %": 100 * statistics.mean(p.probability for p in predictions),
        "Calibration error, %": 100 * scores.calibration_error,
        **{f"Kept, {group}, %": 100 * statistics.mean(own) for group, own in kept.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "other"):
        parser.add_argument(name, type=read_examples)
    options = parser.parse_args()
    names = sorted({example.label for example in options.test})

    def described(size: int, draws: int) -> Iterator[tuple[Router, list[str]]]:
        (policy := scratch / "policy.json").write_text('{"classes": {}}')
        with Router(route_policy=policy) as router:
            for draw in range(draws):
                classes = random.Random(draw).sample(names, size)
                fields = {"question": {"criteria": classes}, "gate_chars": None}
                rows = {name: {"device": name} for name in classes}
                policy.write_text(json.dumps(fields | {"classes": rows}))
                router.reload()
                yield router, classes

    def trained(size: int, draws: int) -> Iterator[tuple[Router, list[str]]]:
        for draw in range(draws):
            classes = random.Random(draw).sample(names, size)
            rows = [{"text": e.subject, "class": e.label} for e in options.train]
            file, out = scratch / "train.json", scratch / f"{size}-{draw}"
            file.write_text(json.dumps([row for row in rows if row["class"] in classes]))
            command = [sys.executable, "-m", "turnout", "train", file, "--out", out]
            subprocess.run(command, check=True, capture_output=True)
            with Router(out) as router:
                yield router, classes

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        rows = [
            {"Classes": f"{size} {kind.__name__}"}
            | measure(kind(size, draws), draws, options.test, options.other)
            for kind, sizes in ((described, DESCRIBED_DRAWS), (trained, TRAINED_DRAWS))
            for size, draws in sizes.items()
        ]
    results.record("doubt", rows)


if __name__ == "__main__":
    main()
