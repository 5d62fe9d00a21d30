"""A job on its way through the scorers, and the checks that its answer must pass."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from ...router.policy.gate import Decision
from ...router.wire import LONG_DOC, Job, Report, RequestError


class Lane(IntEnum):
    ROUTES = 0
    TYPED = 1


@dataclass(slots=True)
class ScorerAnswer:
    report: Report
    device: str
    decision: Decision | None = None
    """What the classifier made of the report, kept here so that a cache hit costs no more."""


@dataclass(eq=False, slots=True)
class PendingJob:
    job: Job
    key: bytes | None = None
    """Jobs with the same key are scored once, and their answer is cached."""
    classes: Sequence[str] = ()
    targets: Collection[str] = ()
    """If there are any, the answer must score each of them in place of the classes."""
    outcome: ScorerAnswer | RequestError | None = None
    waiters: list[asyncio.Event] = field(default_factory=list)
    """An event for each request that waits, which is set once there is an outcome."""
    refusals: dict[object, str] = field(default_factory=dict)
    """The scorers that declined the job or answered it badly, each with the reason."""
    suspect: bool = False
    """A scorer died while it had this job, so the job is now sent in a batch of its own."""
    crashes: int = 0
    """How many scorers died while this was their only job."""
    sent_at: float | None = None
    """When the job was first sent to a scorer."""
    lane: Lane = field(init=False)

    def __post_init__(self) -> None:
        self.lane = Lane.ROUTES if self.job.op == "classify" else Lane.TYPED

    @property
    def tokens(self) -> int:
        """A rough count, for sizing batches."""
        questions = len(self.job.questions)
        chars = len(self.job.text) + sum(map(len, self.job.turns))
        return (chars // 4 + 4 + 64 * bool(questions)) * max(1, questions)

    def problem_with(self, report: Report) -> str | None:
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
        if not 0 <= (report.difficulty or 0) <= 1:
            return "its difficulty is not from 0 to 1"
        return None
