"""A job on its way through the scorers, and the checks that its answer must pass."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from ...router.wire import LONG_DOC, Job, Report, RequestError

Outcome = Report | RequestError
Waiter = Callable[[Outcome, str], None]
"""Called once, with the answer and the device that gave it."""


class Lane(IntEnum):
    ROUTES = 0
    TYPED = 1


@dataclass(eq=False, slots=True)
class Ticket:
    job: Job
    key: bytes | None = None
    """Jobs with one key are scored once."""
    classes: Sequence[str] = ()
    keep: Callable[[Report, str], object] | None = None
    """Hears a good answer first, even one that nobody is still waiting for."""
    recall: Callable[[], tuple[Report, str] | None] | None = None
    """What `keep` heard of a job with this key, if anything."""
    targets: Collection[str] = ()
    """If any, the answer gives each a score, and the classes no probabilities."""
    waiters: list[Waiter] = field(default_factory=list)
    refusals: dict[object, str] = field(default_factory=dict)
    """The scorers that declined it or answered badly, and how."""
    suspect: bool = False
    """A scorer died holding it, so it now travels alone."""
    strikes: int = 0
    """Scorers that died holding it alone."""
    given_at: float | None = None
    """When it first reached a scorer."""
    lane: Lane = field(init=False)

    def __post_init__(self) -> None:
        self.lane = Lane.ROUTES if self.job.op == "classify" else Lane.TYPED

    @property
    def tokens(self) -> int:
        """Roughly, for sizing batches."""
        questions = len(self.job.questions)
        return (len(self.job.text) // 4 + 4 + 64 * bool(questions)) * max(1, questions)

    def flaw(self, report: Report) -> str | None:
        """What is wrong with an answer, if anything."""
        if report.error is not None:
            return report.error[:500] if report.code in ("internal", "unavailable") else None
        if self.lane is Lane.TYPED:
            return None if report.result is not None else "its answer has no result"
        if self.targets:
            scores = report.scores or {}
            if scores.keys() == set(self.targets) and all(0 <= s <= 1 for s in scores.values()):
                return None
            return f"its answer does not give scores from 0 to 1 for {', '.join(self.targets)}"
        if report.scores is not None:
            return "its answer has scores, but the model was not trained on outcomes"
        p = report.probabilities or {}
        if (p.keys() ^ set(self.classes)) - ({LONG_DOC} if self.job.past_gate else set()):
            return f"its answer does not give probabilities for {', '.join(self.classes)}"
        if min(p.values()) < 0 or max(p.values()) > 1 or abs(sum(p.values()) - 1) > 0.02:
            return "its probabilities do not sum to 1"
        if not 0 <= (report.likeness or 0) <= 1:
            return "its likeness is not from 0 to 1"
        return None
