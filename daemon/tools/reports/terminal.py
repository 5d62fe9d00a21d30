"""Scores and progress as text."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from tqdm import tqdm

from ...system.logs import CONTROL_CHARACTERS
from ..evaluation.scores import Scores

WIDEST_MATRIX = 12


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def snippet(text: str, length: int = 70) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    text = " ".join(text[: 4 * length].split()).translate(CONTROL_CHARACTERS)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  "
        + "  ".join(
            c.ljust(w) if i < left else c.rjust(w)
            for i, (c, w) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def headline(scores: Scores) -> str:
    low, high = map(percent, scores.interval)
    line = f"{percent(scores.accuracy)} of {scores.examples} (95% interval {low} to {high})"
    error = scores.calibration_error
    return line if error is None else f"{line}, calibration error {error:.3f}"


def by_class(scores: Scores) -> str:
    """Accuracy for each class, beside its row of the confusion matrix or its commonest errors."""
    columns = list(next(iter(scores.confusion.values())))
    narrow = len(columns) <= WIDEST_MATRIX
    rows: list[list[object]] = [
        [
            "class",
            "examples",
            "accuracy",
            *([f"as {c}" for c in columns] if narrow else ["confused with"]),
        ]
    ]
    for label, counts in scores.confusion.items():
        errors = sorted(((n, c) for c, n in counts.items() if n and c != label), reverse=True)
        confusions = counts.values() if narrow else [", ".join(f"{c} {n}" for n, c in errors[:3])]
        own = scores.classes[label]
        rows.append([label, own.examples, percent(own.accuracy), *confusions])
    return table(rows)


def threshold_rows(scores: Scores) -> tuple[Sequence[str], list[Sequence[object]]]:
    """A heading, and the rows under it."""
    return ("min_confidence", "coverage", "accuracy"), [
        (t.min_confidence, percent(t.coverage), percent(t.accuracy)) for t in scores.thresholds
    ]


class Progress:
    """On standard error: a bar for each stage on a terminal, and else a line every few seconds."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None

    def __call__(self, what: str, done: int, total: int) -> None:
        if self._bar is None or self._bar.desc != what:
            self.close()
            terminal = sys.stderr.isatty()
            self._bar = tqdm(
                desc=what,
                total=total,
                leave=not terminal,
                delay=1,
                mininterval=0.1 if terminal else 2,
                bar_format=None if terminal else "{desc}: {n:,} of {total:,}\n",
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
