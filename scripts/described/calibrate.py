"""Adds to config/described.safetensors what turns its scores into probabilities and likeness.

.venv/bin/python scripts/described/calibrate.py

It draws choices of every size from the held-out subjects, with and without descriptions and
examples, and of narrow classes and broad ones. As functions of those traits it fits the scale of
the logits, and the nearness below which a request is like no class. That rises with the size, since
a stray has more classes to resemble. Broad classes lie so far from their requests that turning most
strays away would cost too many, so there it is set by the share that may be lost.
"""

import random
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from subjects import BROAD, Described, read_subjects

from turnout.daemon.models.hub import fetch
from turnout.kernels.ops import Graph, Tokens
from turnout.kernels.weights import Floats
from turnout.router.wire import MIN_LIKENESS
from turnout.scorers.checkpoint import Checkpoint
from turnout.scorers.devices import open_cpu
from turnout.scorers.encoders.modernbert import Config, ModernBert
from turnout.scorers.families.anchors import RANKS
from turnout.scorers.families.classifier import adapt
from turnout.scorers.families.described import ADAPTER, ENCODER, Calibration, traits
from turnout.scorers.families.features import Reader, features
from turnout.scorers.families.options import ChoiceOption
from turnout.scorers.training.calibration import calibrate
from turnout.scorers.training.trainer import MAX_TOKENS
from turnout.scorers.worker import token_batches

NARROW_SIZES, BROAD_SIZES = (2, 3, 5, 10, 20, 45, 90), (2, 3, 5)
REQUESTS_A_CELL = 2000
STRAYS_A_LOSS = 1.25
"""Among narrow classes: the share of strays that keep one, over that of the others that lose it."""


class Cell(NamedTuple):
    """Many choices with the same traits."""

    traits: Floats
    scale: float
    nearness: Floats
    threshold: float


def balance(nearness: Floats, of_strays: Floats) -> float:
    candidates = np.quantile(nearness, RANKS)
    kept = (of_strays > candidates[:, None]).mean(1)
    return float(np.interp(0, STRAYS_A_LOSS * RANKS - kept, candidates))


def encoded(texts: list[str]) -> dict[str, Floats]:
    folder = fetch(ENCODER)
    config, weights = Config.read(folder / "config.json"), Checkpoint(folder / "model.safetensors")
    model = ModernBert(config, weights, adapter=partial(adapt, Checkpoint(ADAPTER)))
    program = open_cpu("fp32", 1).compile(Graph({"x": features(model.states()[-1])}))
    read = Reader(folder, config, MAX_TOKENS)
    batches = token_batches([Tokens(read(text)) for text in texts])
    return dict(
        zip(texts, (x for batch in batches for x in program(batch)["x"].copy()), strict=True)
    )


def cells(
    held_out: list[list[Described]],
    strays: Floats,
    plain: Calibration,
    x: dict[str, Floats],
    broad: bool,
) -> Iterator[Cell]:
    rng = random.Random(0)
    subjects = [rows for rows in held_out if (rows[0].subject in BROAD) == broad]

    def draw(size: int) -> list[Described]:
        """Neighbours, or half the time any narrow classes. Two subjects' broad ones overlap."""
        rows = [row for s in rng.sample(subjects, len(subjects)) for row in rng.sample(s, len(s))]
        return rows[:size] if broad or rng.random() < 0.5 else rng.sample(rows, size)

    def cell(size: int, described: bool, examples: int) -> Cell:
        scores, nearness, of_strays, labels = [], [], [], []
        while len(labels) < REQUESTS_A_CELL:
            options, asked = [], []
            for label, row in enumerate(draw(size)):
                requests = rng.sample(row.requests, len(row.requests))
                description = row.description if described else ""
                options.append(ChoiceOption(row.name, description, tuple(requests[:examples])))
                asked += requests[examples:]
                labels += [label] * len(requests[examples:])
            points = [plain.point(o, np.stack([x[text] for text in o.texts()])) for o in options]
            anchors = plain.anchors(options, points)
            own_scores, own_nearness = anchors.compare(np.stack([x[text] for text in asked]))
            scores.append(own_scores)
            nearness.append(own_nearness)
            of_strays.append(anchors.compare(strays[rng.sample(range(len(strays)), len(asked))])[1])
        scale, _ = calibrate(np.concatenate(scores).astype(float), np.array(labels))
        known = np.r_[traits(options)[:-1], broad]  # the scorer can only guess at the breadth
        near, far = np.concatenate(nearness), np.concatenate(of_strays)
        threshold = np.quantile(near, MIN_LIKENESS) if broad else balance(near, far)
        return Cell(known, scale, near, threshold)

    for size in BROAD_SIZES if broad else NARROW_SIZES:
        for described in (False, True):
            yield from (cell(size, described, examples) for examples in (0, 1, 2))


def main() -> None:
    subjects = read_subjects(held_out=True)
    rows = [row for subject in subjects for row in subject]
    options = [
        ChoiceOption(r.name, d, tuple(r.requests)) for r in rows for d in ("", r.description)
    ]
    seen = [row for subject in read_subjects(held_out=False) for row in subject]
    sample = [row.requests[0] for row in seen[::2]]
    sample += [ChoiceOption(row.name).phrasings()[n % 5] for n, row in enumerate(seen[1::2])]
    strays = [row.requests[0] for row in seen]
    x = encoded(sorted({*sample, *strays, *(text for o in options for text in o.texts())}))

    nothing = np.zeros_like(traits(options))
    plain = Calibration(np.mean([x[text] for text in sample], axis=0), nothing, nothing, RANKS)
    far = np.stack([x[text] for text in strays])
    found = [cell for broad in (False, True) for cell in cells(subjects, far, plain, x, broad)]
    table = np.stack([cell.traits for cell in found])
    log_scale = np.linalg.lstsq(table, np.log([cell.scale for cell in found]))[0]
    shift = np.linalg.lstsq(table, [cell.threshold for cell in found])[0]
    spreads = [cell.nearness - np.quantile(cell.nearness, MIN_LIKENESS) for cell in found]
    usual = np.quantile(np.concatenate(spreads), RANKS)

    fitted = replace(plain, log_scale=log_scale, shift=shift, usual=usual)
    tensors = {name: values.astype(np.float32) for name, values in asdict(fitted).items()}
    save_file(load_file(ADAPTER) | tensors, ADAPTER)
    print(f"log scale {log_scale.round(3)}, shift {shift.round(3)}")


if __name__ == "__main__":
    main()
