"""Rebuilds the shipped weights in config/: `default` from data/, or `intents` from intents/.

"$(scripts/setup references)/bin/python" scripts/classifier/train.py default
"""

import argparse
import random
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from adapters import ROUTE_TOKENS, Classifier, features_of, fit
from calibrate import correction, difficulty_correction, margins, priors
from heads import Targets
from rows import Row, read_rows
from safetensors.torch import load_file, save_file

from turnout.config import FOLDER
from turnout.daemon.models.hub import fetch
from turnout.daemon.models.names import DEFAULT_ENCODER, MANIFEST_VERSION
from turnout.router.wire import Assignment, Job, Manifest, encode
from turnout.scorers.devices import open_cpu
from turnout.scorers.encoders.modernbert import Config
from turnout.scorers.families.context import Condition
from turnout.scorers.families.features import Reader
from turnout.scorers.training.trainer import MAX_TOKENS
from turnout.scorers.worker import Worker


class Recipe(NamedTuple):
    rows: str
    depths: tuple[int, ...]
    """After how many layers each head comes."""
    rank: int
    epochs: int
    rate: float
    in_context: bool = False


RECIPES = {
    "default": Recipe("data", (1, 2, 3, 4, 6, 10), 30, 3, 4.5e-4, in_context=True),
    "intents": Recipe("intents", (8,), 16, 5, 1e-3),
}


def refresher(rows: list[Row], epochs: int) -> list[list[Row]]:
    """Epochs for weights that know the classes. A row with only a class is in every other one."""
    rated = [row for row in rows if row.cases[0].difficulty is not None]
    others = [row for row in rows if row.cases[0].difficulty is None]
    return [rated + others[epoch % 2 :: 2] for epoch in range(epochs)]


def calibrated_heads(
    model: Classifier, read: Reader, classes: list[str], held_out: list[Row]
) -> tuple[dict[str, torch.Tensor], list[tuple[int, float]]]:
    """The heads as they are stored, and the margin of each exit."""
    _, *sides = read_rows("calibration")
    strangers = [row for side in sides for row in side]
    firsts = [row for row in held_out if row.cases[0][:2] == ("chat", None)]
    rows = [*strangers, *random.Random(0).sample(firsts, len(firsts))]
    fitted = len(strangers) * 3 // 2  # held-out rows are easier than traffic, so they are a third
    targets = Targets.of([row._replace(cases=row.cases[:1]) for row in rows], 1)
    rated, n, code = targets.difficulty >= 0, len(classes), classes.index("code")
    *exits, _ = map(int, model.heads)
    by_head = features_of(model, read, rows).unbind(1)
    tensors, corrected = {}, []
    for (name, head), features in zip(model.named_heads().items(), by_head, strict=True):
        logits, matrix = head(features).detach(), head.matrix().detach()
        mix, shift = correction(logits[:fitted, :n], targets.shares[:fitted], code)
        factor, offset = difficulty_correction(logits[rated, n], targets.difficulty[rated])
        corrected.append(logits[:, :n] @ mix + shift)
        table = matrix[:-1].view(head.conditions, n + 1, -1)
        table[:, :n], table[:, n] = mix @ table[:, :n], factor * table[:, n]
        table[Condition.ALWAYS, :, -1] += torch.tensor([*shift, offset])
        table[:, :, -1] += priors(head.conditions, n, code)
        stored = matrix if name == "head" else table[Condition.ALWAYS]
        tensors[f"{name}.weight"] = stored[:, :-1].contiguous()
        tensors[f"{name}.bias"] = stored[:, -1].contiguous()
    return tensors, list(zip(exits, margins(corrected), strict=True))


def served_accuracy(out: Path, encoder: Path, precision: str, rows: list[Row]) -> float:
    assignment = Assignment("cpu", "classifier", str(out), str(encoder))
    worker = Worker(assignment, open_cpu(precision, torch.get_num_threads()))
    rows = [row for row in rows if row.cases[0][:2] == ("chat", None)]
    jobs = [Job(i, "classify", row.text) for i, row in enumerate(rows)]
    answers = [[*(r.probabilities or {}).values()] for batch in worker.answer(jobs) for r in batch]
    accuracy = sum(p[row.label] == max(p) for p, row in zip(answers, rows, strict=True)) / len(rows)
    print(f"as served in {precision}: {accuracy:.1%}")
    return accuracy


def save_default(
    model: Classifier, read: Reader, classes: list[str], held_out: list[Row], out: Path
) -> None:
    def write(manifest: Manifest) -> None:
        (out / "classifier.json").write_bytes(msgspec.json.format(encode(manifest)) + b"\n")

    heads, exits = calibrated_heads(model, read, classes, held_out)
    out.mkdir(exist_ok=True)
    save_file(model.adapter() | heads, out / "classifier.safetensors")
    manifest = Manifest(MANIFEST_VERSION, classes, DEFAULT_ENCODER, len(model.layers), MAX_TOKENS)
    parts = {"documents": True, "context": True, "route_tokens": ROUTE_TOKENS, "exits": exits}
    write(manifest := msgspec.structs.replace(manifest, **parts))
    encoder = fetch(DEFAULT_ENCODER)
    exact, rough = (served_accuracy(out, encoder, p, held_out) for p in ("fp32", "int8"))
    write(msgspec.structs.replace(manifest, int8=rough >= exact - 0.005))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=RECIPES, nargs="?", default="default")
    parser.add_argument("--out", type=Path, default=FOLDER, help="in place of config/")
    parser.add_argument(
        "--checkpoint",
        type=Path,
        nargs="+",
        help="keeps the training's result; if the files exist, only calibrate their mean",
    )
    parser.add_argument("--start", type=Path, help="weights that have learnt the classes already")
    options = parser.parse_args()
    recipe = RECIPES[options.recipe]

    torch.manual_seed(0)
    encoder = fetch(DEFAULT_ENCODER)
    read = Reader(encoder, Config.read(encoder / "config.json"), MAX_TOKENS)
    classes, training, held_out = read_rows(recipe.rows, recipe.in_context)
    conditions = Condition.AFTER_CLASS + len(classes) if recipe.in_context else 1
    model = Classifier(encoder, recipe.depths, recipe.rank, len(classes), conditions)
    if options.checkpoint and options.checkpoint[0].exists():
        runs = [torch.load(path) for path in options.checkpoint]
        model.load_state_dict({key: sum(run[key] for run in runs) / len(runs) for key in runs[0]})
    else:
        epochs = [training] * recipe.epochs
        if options.start:
            model.start_from(load_file(options.start))
            epochs = refresher(training, recipe.epochs)
        fit(model, read, epochs, recipe.rate)
        if options.checkpoint:
            torch.save(model.state_dict(), options.checkpoint[0])
    targets = Targets.of([row._replace(cases=row.cases[:1]) for row in held_out], conditions)
    logits = model.heads[str(recipe.depths[-1])](features_of(model, read, held_out)[:, -1])
    right = targets.answers(logits)[:, :-1].argmax(1) == targets.shares.argmax(1)
    print(f"trained on {len(training)} rows; {right.float().mean():.1%} of {len(right)} held out")

    options.out.mkdir(parents=True, exist_ok=True)
    if options.recipe == "intents":  # `turnout train` fits heads of its own over this
        save_file(model.adapter(), options.out / "intents.safetensors")
    else:
        save_default(model, read, classes, held_out, options.out / "default")


if __name__ == "__main__":
    main()
