"""Takes a job through admission to the scorers, and waits for its answer until the deadline."""

import asyncio
import math
from collections import Counter

from ...router.wire import RequestError
from ..scoring.jobs import Lane, PendingJob, ScorerAnswer
from ..scoring.supervisor import Supervisor
from ..settings import ROUTE_DEADLINE_MS
from ..system.clock import Clock
from .admission import Admission, Permit


class Scheduler:
    def __init__(self, deadline_ms: float | None, max_pending: int | None, clock: Clock) -> None:
        route_ms = ROUTE_DEADLINE_MS if deadline_ms is None else deadline_ms
        self._deadlines_ms = {Lane.ROUTES: route_ms, Lane.TYPED: deadline_ms}
        self._has_default_deadline = deadline_ms is None
        self._clock = clock
        self._answered = Counter[Lane]()
        self.supervisor = Supervisor(clock)
        self.admission = Admission(self._deadlines_ms, self.supervisor.seconds_per_job, max_pending)

    async def run(self, job: PendingJob, permit: Permit, deadline_ms: float | None) -> ScorerAnswer:
        """Raises RequestError. A request with a deadline of its own never waits for a slot."""
        held_back = permit.can_wait and deadline_ms is None
        if held_back:
            await self.admission.wait_for_slot(job.lane)
        else:
            self.admission.take_slot(job.lane, permit)
        wake = asyncio.Event()
        try:
            job = self.supervisor.submit(job, wake)
            if job.outcome is None:
                await self._wait(job, wake, deadline_ms, held_back)
        finally:
            self.supervisor.abandon(job, wake)
            self.admission.release_slot(job.lane)
        if isinstance(job.outcome, ScorerAnswer):
            return job.outcome
        assert job.outcome
        raise RequestError(job.outcome.code, str(job.outcome))  # a copy: others share the job

    async def _wait(
        self, job: PendingJob, wake: asyncio.Event, own_deadline_ms: float | None, held_back: bool
    ) -> None:
        """Returns once the job has an outcome, or raises RequestError at the deadline."""
        lane, answered_before = job.lane, self._answered[job.lane]
        deadline_ms = self._deadlines_ms[lane] if own_deadline_ms is None else own_deadline_ms
        if deadline_ms is None:
            await wake.wait()
        else:
            left_s = deadline_ms / 1000
            while not await self._settles_within(left_s, job, wake):
                now, start = self._clock.now(), -math.inf
                moving = self._answered[lane] != answered_before
                if own_deadline_ms is None and self._has_default_deadline:
                    # Nobody chose this deadline, so time spent on a new question does not count.
                    start = self.supervisor.unprimed_until()
                if held_back and moving:
                    # The window let the job in too soon, so count from when a scorer got it.
                    start = max(start, job.sent_at or now)
                    if job.sent_at is None:
                        answered_before = self._answered[lane]
                if (left_s := start + deadline_ms / 1000 - now) <= 0:
                    if held_back and not moving:
                        self.admission.stalled.add(lane)
                    raise RequestError("deadline", f"the deadline of {deadline_ms:g} ms passed")
        self._answered[lane] += 1
        self.admission.stalled.discard(lane)

    async def _settles_within(self, seconds: float, job: PendingJob, wake: asyncio.Event) -> bool:
        timer = self._clock.after(seconds, wake.set)
        try:
            await wake.wait()
        finally:
            timer.cancel()
        wake.clear()
        return job.outcome is not None
