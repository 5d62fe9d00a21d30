"""Tables and progress for a terminal."""

import sys
from collections.abc import Sequence
from typing import NoReturn, Self

from tqdm import tqdm

from ...system.logs import CONTROL_CHARACTERS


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


class ProgressBar:
    """On standard error: a bar for each stage on a terminal, and else a line every few seconds."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
