"""From labelled examples to a folder that classifies by them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....router.policy.gate import UNKNOWN
from ....router.policy.syntax import suggest
from ....router.wire import MIN_LIKENESS, confidence
from ....router.wire.trainer import Trained, TrainRequest
from ...models import hub
from ...models.names import DEFAULT_ENCODER
from ...system.logs import log
from ..datasets.dataset import Dataset
from ..datasets.labelled import Example, examples_in, read_descriptions
from ..datasets.tables import BadFile
from ..evaluation.scores import Prediction, threshold_for
from .folders import check_folder, install, starter_policy
from .process import run_trainer, text_to_learn

LEAST_EXAMPLES = 4
MOST_CLASSES = 255


class TrainingResult(NamedTuple):
    model: Trained
    examples: list[Example]
    predictions: list[Prediction]
    """For each example, from a head that was fitted without it."""
    min_confidence: float | None
    """The lowest at which routes reach the wanted precision, if any does."""
    coverage: float
    """The share of examples that keep their class at that threshold."""


def learn(
    data: Dataset, descriptions: str | None, precision: float, out: Path, threads: int
) -> TrainingResult:
    examples = _distinct(examples_in(data), data.path)
    classes = _classes(examples)
    described = read_descriptions(descriptions, classes) if descriptions else {}
    check_folder(out)
    texts, labels = [str(e.subject) for e in examples], [classes.index(e.label) for e in examples]
    encoder = str(hub.fetch(DEFAULT_ENCODER))
    model = run_trainer(
        TrainRequest(texts, labels, classes, described, DEFAULT_ENCODER, encoder, threads)
    )
    predictions = [
        Prediction(example.label, classes[p.index(max(p))], max(p), confidence(p))
        for example, p in zip(examples, model.held_out, strict=True)
    ]
    alike = [p for p, n in zip(predictions, model.likeness, strict=True) if n >= MIN_LIKENESS]
    threshold = threshold_for(alike, precision)
    install(out, model.files, starter_policy(classes, threshold or 0.0), classes)
    coverage = sum(p.confidence >= (threshold or 0) for p in alike) / len(predictions)
    return TrainingResult(model, examples, predictions, threshold, coverage)


def _distinct(examples: Sequence[Example], path: str) -> list[Example]:
    """Each example as the text that the router would read. A repeat would flatter the scores."""
    read = (e._replace(subject=text_to_learn(e.subject, e.place)) for e in examples)
    distinct = {(str(example.subject), example.label): example for example in read}
    if repeats := len(examples) - len(distinct):
        log.info("%s: %d repeated examples count once", path, repeats)
    return [distinct[key] for key in sorted(distinct)]  # so that the rows' order changes nothing


def _classes(examples: Sequence[Example]) -> list[str]:
    counts = Counter(example.label for example in examples)
    if len(counts) == 1:
        raise BadFile(f'every example is "{examples[0].label}"; it takes at least two classes')
    if len(counts) > MOST_CLASSES:
        raise BadFile(
            f"{len(counts)} classes are over the limit of {MOST_CLASSES}; are the columns swapped?"
        )
    for place, _, label in examples:
        if label == UNKNOWN:
            raise BadFile(f'{place}: "{UNKNOWN}" marks a fallback; call this class "other"')
        if counts[label] < LEAST_EXAMPLES:
            hint = suggest(label, [name for name in counts if counts[name] >= LEAST_EXAMPLES])
            raise BadFile(
                f'{place}: too few examples of class "{label}": it has {counts[label]}, and needs '
                f"{LEAST_EXAMPLES} (20 or more work well)" + f"; {hint}" * hint.endswith("?")
            )
    return sorted(counts)
