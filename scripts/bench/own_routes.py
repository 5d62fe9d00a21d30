"""Routes of your own, from names and from examples, beside SetFit and semantic-router on MiniLM.

python scripts/bench/own_routes.py TRAIN.jsonl TEST.jsonl

It needs Turnout, `setfit` and `semantic-router` 1 in one environment. Every contender has all the
cores, and they take turns at the test requests, a few at a time, each asked singly.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import results

from turnout import Router
from turnout.daemon.tools.datasets.labelled import Example, read_examples

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TURN = 50

Classify = Callable[[str], str | None]


def texts_by_class(examples: list[Example]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for example in examples:
        found.setdefault(example.label, []).append(str(example.subject))
    return found


def semantic_router(utterances: dict[str, list[str]]) -> Classify:
    from semantic_router import IndexedRouter, Route
    from semantic_router.encoders import HuggingFaceEncoder

    routes = [Route(name=name, utterances=own) for name, own in utterances.items()]
    router = IndexedRouter(HuggingFaceEncoder(name=MINILM), routes, aggregation="max")
    return lambda text: router(text).name


def setfit(examples: list[Example], steps: int, scratch: Path) -> Classify:
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM)
    arguments = TrainingArguments(
        str(scratch), max_steps=steps, num_iterations=20, save_strategy="no", report_to="none"
    )
    trainer = Trainer(model, arguments)
    texts, labels = [str(e.subject) for e in examples], [e.label for e in examples]
    trainer.train_embeddings(texts, labels, args=arguments)
    trainer.train_classifier(texts, labels, args=arguments)
    return lambda text: str(model.predict([text], show_progress_bar=False)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--setfit-steps", type=int, default=150, help="-1 for a whole epoch")
    options = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import semantic_router as _
    import setfit as _  # noqa: F401, F811

    logging.disable(logging.WARNING)
    training, test = read_examples(options.train), read_examples(options.test)
    by_class = texts_by_class(training)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def served(model: Path | None = None, policy: Path | None = None) -> Classify:
            router = stack.enter_context(Router(model, route_policy=policy))
            return lambda text: router.route(text)["class"]

        def described(examples: int) -> Classify:
            rows = {
                name: {"device": name, "examples": t[:examples]} for name, t in by_class.items()
            }
            policy = {"question": {"criteria": list(by_class)}, "classes": rows}
            (path := scratch / f"{examples}.json").write_text(json.dumps(policy))
            return served(policy=path)

        def trained() -> Classify:
            command = [sys.executable, "-m", "turnout", "train", options.train]
            subprocess.run([*command, "--out", scratch / "m"], check=True, capture_output=True)
            return served(scratch / "m")

        names = {name: [name.replace("_", " ")] for name in by_class}
        steps = options.setfit_steps
        makers: dict[tuple[str, str], Callable[[], Classify]] = {
            ("Turnout, default classes", ""): served,
            ("Turnout, described", "names"): lambda: described(0),
            ("semantic-router", "names"): lambda: semantic_router(names),
            ("Turnout, described", "names, 1 example"): lambda: described(1),
            ("Turnout, described", "names, 3 examples"): lambda: described(3),
            ("Turnout, trained", "all examples"): trained,
            ("semantic-router", "all examples"): lambda: semantic_router(by_class),
            (f"SetFit, {steps} steps", "all examples"): lambda: setfit(training, steps, scratch),
        }
        contenders, ready_s = {}, {}
        for key, make in makers.items():
            began = time.perf_counter()
            contenders[key] = make()
            ready_s[key] = time.perf_counter() - began

        times: dict[tuple[str, str], list[float]] = {key: [] for key in makers}
        right = dict.fromkeys(makers, 0)
        for at in range(0, len(test), TURN):
            for key, classify in contenders.items():
                for example in test[at : at + TURN]:
                    began = time.perf_counter()
                    label = classify(str(example.subject))
                    times[key].append((time.perf_counter() - began) * 1000)
                    right[key] += label == example.label

    medians = {key: statistics.median(own) for key, own in times.items()}
    rows = [
        {
            "Router": key[0],
            "Given": key[1],
            "Accuracy, %": 100 * right[key] / len(test) if key[1] else None,
            "Decision, ms": medians[key],
            "Times the default's": medians[key] / next(iter(medians.values())),
            "Ready in, s": ready_s[key],
        }
        for key in makers
    ]
    results.record("own-routes", rows)


if __name__ == "__main__":
    main()
