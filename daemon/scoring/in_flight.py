"""The batches that one scorer has yet to answer, and so what more it can be sent."""

from dataclasses import dataclass, field

from .jobs import Lane, PendingJob


@dataclass(slots=True)
class SentBatch:
    unanswered: dict[int, PendingJob]
    size: int
    sent_at: float


@dataclass(eq=False)
class InFlight:
    batches: dict[Lane, SentBatch] = field(default_factory=dict)
    """Each lane has at most one batch, which is never empty."""
    last_lane: Lane = Lane.TYPED
    last_sent_at: float = 0.0
    bad_answers: int = 0
    """How many of the latest answers were bad, without a good one between them."""
    abandoned_since: float | None = None
    """When the scorer's typed batch was first seen to have no request waiting for it."""

    @property
    def jobs(self) -> list[PendingJob]:
        return [job for batch in self.batches.values() for job in batch.unanswered.values()]

    def lane_order(self) -> tuple[Lane, Lane]:
        """The lanes take turns, so that neither starves the other."""
        if self.last_lane is Lane.TYPED:
            return Lane.ROUTES, Lane.TYPED
        return Lane.TYPED, Lane.ROUTES

    def accepts(self, lane: Lane, *, interleaves: bool) -> bool:
        if not self.batches:
            return True
        return interleaves and lane not in self.batches and not self.jobs[0].suspect

    def add(self, lane: Lane, jobs: dict[int, PendingJob], now: float) -> None:
        self.batches[lane] = SentBatch(jobs, len(jobs), now)
        self.last_lane, self.last_sent_at = lane, now
        for job in jobs.values():
            job.sent_at = job.sent_at or now

    def pop(self, job_id: int) -> tuple[PendingJob, SentBatch] | None:
        for lane, batch in self.batches.items():
            if job := batch.unanswered.pop(job_id, None):
                if not batch.unanswered:
                    del self.batches[lane]
                    self.abandoned_since = None if lane is Lane.TYPED else self.abandoned_since
                return job, batch
        return None
