"""`turnout train`."""

import argparse
import os
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...router.policy.compiler import suggest
from ...router.policy.gate import UNKNOWN
from ...router.wire import MIN_LIKENESS, TrainRequest, confidence, encode
from ..core.policy_source import STARTER
from ..errors import SetupError
from ..models import hub
from ..models.names import DEFAULT_ENCODER
from ..settings import Settings
from ..system.hardware import usable_cores
from ..system.logs import log
from ..tools.datasets.columns import CLASS, TEXT
from ..tools.datasets.descriptions import read_descriptions
from ..tools.datasets.labelled import Example, examples_in, rows_of
from ..tools.datasets.outcomes import holds_outcomes, layouts, trials_in
from ..tools.evaluation.scores import Prediction, score, summarise, threshold_for
from ..tools.reports.terminal import by_class, headline, percent, snippet
from ..tools.training.folders import drafted, starter_policy
from ..tools.training.process import run_trainer, text_to_learn
from . import train_outcomes
from .options import Parser, ranged, refuse_flags

LEAST_EXAMPLES = 4
MOST_CLASSES = 255
SUSPECTS = 10


def configure(parser: Parser) -> None:
    parser.add_examples()
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder to write")
    parser.add_argument(
        "--target-precision",
        type=ranged(float, 0, 1),
        default=0.9,
        metavar="SHARE",
        help="how often a route at or above min_confidence should be right (default: 0.9)",
    )
    parser.add_argument(
        "--descriptions",
        metavar="FILE",
        help='what the classes mean: {"class": "description"}, or a policy with a "question"',
    )
    parser.add_argument("--threads", metavar="N", help="default: the usable cores")
    parser.add_argument("--json", action="store_true", help="print the held-out scores as JSON")
    train_outcomes.configure(parser)


def run(args: argparse.Namespace) -> int:
    threads = Settings.load(threads=args.threads).threads or usable_cores()
    text, label = TEXT.given(args.text_column), CLASS.given(args.class_column)
    with rows_of(args.file, *layouts(text, label)) as rows:
        wanted = any(getattr(args, flag) is not None for flag in train_outcomes.FLAGS)
        if args.price or holds_outcomes(rows, text, label, wanted=wanted):
            refuse_flags(args, ["descriptions"], "rows with classes, and this file has outcomes")
            trials = trials_in(args.file, rows, text, dict(args.price))
            return train_outcomes.run(args, trials, threads)
        examples = _distinct_openings(examples_in(args.file, rows, text, label), args.file)
    refuse_flags(args, train_outcomes.FLAGS, "rows of outcomes, and this file has classes")
    classes = _classes(examples, args.file)
    descriptions = read_descriptions(args.descriptions, classes) if args.descriptions else {}
    with drafted(Path(args.out), classes) as draft:
        texts, labels = (
            [str(e.subject) for e in examples],
            [classes.index(e.label) for e in examples],
        )
        encoder = str(hub.fetch(DEFAULT_ENCODER))
        result = run_trainer(
            TrainRequest(
                texts, labels, classes, DEFAULT_ENCODER, encoder, threads, str(draft), descriptions
            )
        )
        predictions = [
            Prediction(example.label, classes[p.index(max(p))], max(p), confidence(p))
            for example, p in zip(examples, result.held_out, strict=True)
        ]
        alike = [p for p, n in zip(predictions, result.likeness, strict=True) if n >= MIN_LIKENESS]
        threshold = threshold_for(alike, args.target_precision)
        (draft / STARTER).write_text(starter_policy(classes, threshold or 0.0), "utf-8")

    if args.json:
        chosen = {"adapted": result.adapted, "layers": result.layers, "strength": result.strength}
        fields = summarise(predictions) | chosen | {"min_confidence": threshold}
        sys.stdout.buffer.write(encode(fields))
        return 0
    scores = score(predictions)
    print(f"held-out accuracy {headline(scores)}")
    print(f"from layer {result.layers} under the adapter `{result.adapter}`, ", end="")
    print(f"regularisation {result.strength}\n")
    print(by_class(scores), _suspects(examples, predictions), sep="\n\n", end="\n\n")
    print(_advice(alike, len(predictions), threshold, args.target_precision))
    folder = shlex.quote(os.path.join(".", args.out))
    print(f"Wrote {args.out}. Serve it with: turnout daemon --model {folder}")
    return 0


def _distinct_openings(examples: Sequence[Example], path: str) -> list[Example]:
    """Each example as the text that the router would read. A repeat would flatter the scores."""
    distinct = {}
    for example in examples:
        text = text_to_learn(example.subject, f"{path}: {example.place}")
        distinct[text, example.label] = example._replace(subject=text)
    if repeats := len(examples) - len(distinct):
        log.info("%s: %d repeated examples count once", path, repeats)
    return [distinct[key] for key in sorted(distinct)]  # so that the rows' order changes nothing


def _classes(examples: Sequence[Example], path: str) -> list[str]:
    counts = Counter(example.label for example in examples)
    if len(counts) == 1:
        raise SetupError(
            f'{path}: every example is "{examples[0].label}"; it takes at least two classes'
        )
    if len(counts) > MOST_CLASSES:
        raise SetupError(
            f"{path}: {len(counts)} classes are over the limit of {MOST_CLASSES}; "
            "are the columns swapped?"
        )
    ample = [label for label, count in counts.items() if count >= LEAST_EXAMPLES]
    for example in examples:
        at, count = f"{path}: {example.place}", counts[example.label]
        if example.label == UNKNOWN:
            raise SetupError(f'{at}: "{UNKNOWN}" marks a fallback; call this class "other"')
        if count < LEAST_EXAMPLES:
            hint = suggest(example.label, ample)
            raise SetupError(
                f'{at}: too few examples of class "{example.label}": it has {count}, and needs '
                f"{LEAST_EXAMPLES} (20 or more work well)"
                + (f"; {hint}" if hint.endswith("?") else "")
            )
    return sorted(counts)


def _suspects(examples: Sequence[Example], predictions: Sequence[Prediction]) -> str:
    pairs = zip(examples, predictions, strict=True)
    wrong = [
        (p.probability or 0, e, p) for e, p in pairs if not p.right and (p.probability or 0) > 0.6
    ]
    lines = [
        f"  {e.place}: labelled {p.label}, reads as {p.predicted} ({share:.2f}): "
        f"{snippet(str(e.subject))}"
        for share, e, p in sorted(wrong, key=lambda row: -row[0])[:SUSPECTS]
    ]
    return (
        "\n".join(["These look mislabelled:", *lines]) if lines else "No example looks mislabelled."
    )


def _advice(
    alike: Sequence[Prediction], total: int, threshold: float | None, precision: float
) -> str:
    if threshold is None:
        return f"No min_confidence reaches {percent(precision)} precision. Add more examples."
    coverage = sum(p.confidence >= threshold for p in alike) / total
    return (
        f"min_confidence {threshold} gives {percent(precision)} precision or more, "
        f"on {percent(coverage)} of requests. That allows for min_likeness {MIN_LIKENESS}, "
        "below which a request is like no class."
    )
