"""One request's wait for one job: through admission, to the scorers, and back by its deadline."""

import math
from collections import Counter

from ...router.wire import RequestError
from ..scoring.jobs import Lane, Outcome, Ticket, Waiter
from ..scoring.supervisor import Supervisor
from ..settings import ROUTE_DEADLINE_MS
from ..system.clock import Clock, Timer
from .admission import Admission, Permit, Seat
from .callbacks import Cancel


class Errands:
    def __init__(self, deadline_ms: float | None, max_pending: int | None, clock: Clock) -> None:
        route_ms = ROUTE_DEADLINE_MS if deadline_ms is None else deadline_ms
        self.deadlines_ms = {Lane.ROUTES: route_ms, Lane.TYPED: deadline_ms}
        self._none_was_set = deadline_ms is None
        self.clock = clock
        self.supervisor = Supervisor(clock)
        self.admission = Admission(self.deadlines_ms, self.supervisor.seconds_per_job, max_pending)
        self.answers = Counter[Lane]()

    def run(
        self,
        ticket: Ticket,
        permit: Permit,
        deadline_ms: float | None,
        done: Waiter,
    ) -> Cancel:
        """Calls `done` once, unless cancelled.

        A request that names its own deadline is owed a reply by then, so it is never held back.
        """
        may_wait = permit.patient and deadline_ms is None
        lenient = self._none_was_set and deadline_ms is None
        if deadline_ms is None:
            deadline_ms = self.deadlines_ms[ticket.lane]
        errand = _Errand(self, ticket, deadline_ms, may_wait, lenient, done)
        try:
            self.admission.queue(permit, errand.seat, may_wait=may_wait)
        except RequestError as error:
            done(error, "")
        return errand.cancel


class _Errand:
    def __init__(
        self,
        errands: Errands,
        ticket: Ticket,
        deadline_ms: float | None,
        held_back: bool,
        lenient: bool,
        done: Waiter,
    ) -> None:
        """If `lenient`, nobody chose the deadline, so it waits out any priming."""
        self._errands, self._ticket, self._done = errands, ticket, done
        self._deadline_ms, self._held_back, self._lenient = deadline_ms, held_back, lenient
        self._timer: Timer | None = None
        self._answers_before = 0
        self.seat = Seat(ticket.lane, self._start)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._errands.supervisor.abandon(self._ticket, self._answered)
        self._errands.admission.leave(self.seat)

    def _start(self) -> None:
        errands = self._errands
        if self._ticket.recall and (known := self._ticket.recall()):  # it came during the wait
            return self._finish(*known)
        try:
            self._ticket = errands.supervisor.submit(self._ticket, self._answered)
        except RequestError as error:
            return self._finish(error, "")
        self._answers_before = errands.answers[self.seat.lane]
        if self._deadline_ms is not None:
            self._timer = errands.clock.after(self._deadline_ms / 1000, self._expire)

    def _answered(self, outcome: Outcome, device: str) -> None:
        self._errands.answers[self.seat.lane] += 1
        self._errands.admission.stalled.discard(self.seat.lane)
        self._finish(outcome, device)

    def _expire(self) -> None:
        errands, lane, now = self._errands, self.seat.lane, self._errands.clock.now()
        answers, given_at = errands.answers[lane], self._ticket.given_at
        moving = answers != self._answers_before
        since = errands.supervisor.unprimed_until() if self._lenient else -math.inf
        if self._held_back and moving:  # it was let in too soon, after a stall or a change of pace
            since = max(since, given_at or now)
            if given_at is None:
                self._answers_before = answers
        if (left_s := since - now + (self._deadline_ms or 0) / 1000) > 0:
            self._timer = errands.clock.after(left_s, self._expire)
            return
        if self._held_back and not moving:
            errands.admission.stalled.add(lane)
        message = f"the deadline of {self._deadline_ms:g} ms passed"
        self._finish(RequestError("deadline", message), "")

    def _finish(self, outcome: Outcome, device: str) -> None:
        try:
            self._done(outcome, device)
        finally:
            self.cancel()
