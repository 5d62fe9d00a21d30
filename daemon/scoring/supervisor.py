"""Gets each job answered by the best scorer that can, whatever the scorers do.

Routes and typed questions queue in lanes of their own. A scorer holds one batch at a time, or one
from each lane if it can interleave them. Jobs that arrive meanwhile make up the next batch, so
batching adds no delay. Every job has an id of its own, which is why a late or repeated answer is
harmless.
"""

import asyncio
import itertools
import math
from collections import OrderedDict
from collections.abc import Sequence

from ...router.cache import Cache
from ...router.wire import Job, Question, Report, RequestError, encode
from ...router.wire.replies import ScorerStatus
from ..errors import SetupError
from ..system.clock import Alarm, Clock
from ..system.logs import log
from ..system.managed import State
from ..system.spawning import dismiss_spare
from .in_flight import InFlight, SentBatch
from .jobs import Lane, PendingJob, ScorerAnswer
from .kernels import forced_kernels, why_numpy
from .scorer import TICK_S, ScorerProcess
from .specs import ScorerSpec

BATCH_TOKENS = 512
CACHED_ANSWERS = 8192
MAX_CRASHES = 2
QUARANTINE_S = 60.0
MAX_BAD_ANSWERS = 3
STUCK_ROUTE_S = 60.0
"""Routes are small, so a scorer that holds one this long is stuck. Typed questions may be long."""
PEERS_BOOT_S = 2.0

QUARANTINED = "this request crashed or hung a scorer twice, so it is not being tried again"


class Supervisor:
    def __init__(self, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self._scorers: dict[ScorerProcess, InFlight] = {}
        self._queues = {lane: OrderedDict[int, PendingJob]() for lane in Lane}
        self._by_key: dict[bytes, PendingJob] = {}
        self._quarantine: Cache[float] = Cache(256)
        self._ids = itertools.count(1)
        self._changed = asyncio.Event()
        self._watch = Alarm(self._clock)
        self._dispatch_due = self._told_of_numpy = False
        self._primer: Job | None = None
        self.seconds_per_job: dict[Lane, float] = {}
        self.cache: Cache[ScorerAnswer] = Cache(CACHED_ANSWERS)
        """Answers by their job's key, including those that came after their deadline."""

    async def start(self, specs: Sequence[ScorerSpec]) -> None:
        """Returns once a scorer is ready, and the others have had a moment to start too."""
        self._loop = asyncio.get_running_loop()
        self._scorers = {
            ScorerProcess(s, self._clock, self._receive, self._state_changed): InFlight()
            for s in specs
        }
        for scorer in self._scorers:
            scorer.prime(self._primer)
            scorer.managed.start()
        dismiss_spare()
        self._tick()
        while self._in(State.STARTING) and not self._in(State.READY):
            await self._next_change()
        enough = self._clock.now() + PEERS_BOOT_S
        timer = self._clock.after(PEERS_BOOT_S + TICK_S / 10, self._changed.set)
        while self._in(State.STARTING) and self._clock.now() < enough:
            await self._next_change()
        timer.cancel()
        failed = [f"{c.spec.device}: {c.managed.reason}" for c in self._in(State.RETIRED)]
        if len(failed) == len(self._scorers):
            raise SetupError("\n  ".join(["no scorer could start:", *dict.fromkeys(failed)]))
        for failure in failed:
            log.warning("going on without scorer %s", failure)

    async def close(self) -> None:
        self._watch.clear()
        scorers, self._scorers = self._scorers, {}
        sent = [pending for in_flight in scorers.values() for pending in in_flight.jobs]
        for pending in sent + self._queued:
            self._settle(pending, RequestError("unavailable", "Turnout is shutting down"))
        await asyncio.gather(*(scorer.managed.close() for scorer in scorers))

    def status(self) -> list[ScorerStatus]:
        return [scorer.status() for scorer in self._scorers]

    def prime(self, question: Question | None) -> None:
        """Has each scorer encode the routes' question now, and whenever it restarts."""
        self._primer = Job(next(self._ids), "classify", "", [question]) if question else None
        for scorer in self._scorers:
            scorer.prime(self._primer)

    def unprimed_until(self) -> float:
        """When the scorers last finished with a new question: now, if one is still at it."""
        primed_at = max((scorer.primed_at for scorer in self._in(State.READY)), default=-math.inf)
        return min(self._clock.now(), primed_at)

    def submit(self, pending: PendingJob, waiter: asyncio.Event) -> PendingJob:
        """Returns the job to wait on, which may be an identical one that was submitted earlier.

        Raises RequestError if no scorer will ever take it.
        """
        if key := pending.key:
            if cached := self.cache.get(key):  # it was answered while this request was held back
                pending.outcome = cached
                return pending
            if twin := self._by_key.get(key):
                twin.waiters.append(waiter)
                return twin
            if (self._quarantine.get(key) or 0) > self._clock.now():
                raise RequestError("internal", QUARANTINED)
        if refusal := self._why_unanswerable(pending):
            raise refusal
        pending.job.id = next(self._ids)
        pending.waiters.append(waiter)
        self._queues[pending.lane][pending.job.id] = pending
        if pending.key:
            self._by_key[pending.key] = pending
        if len(self._queues[pending.lane]) == 1:
            self._dispatch()
        elif not self._dispatch_due:  # once, for all that came together
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)
        return pending

    def abandon(self, pending: PendingJob, waiter: asyncio.Event) -> None:
        """Drops a job that no request waits for. A route already sent goes on, to be cached."""
        if waiter not in pending.waiters:
            return
        pending.waiters.remove(waiter)
        if pending.waiters:
            return
        if pending.job.id in self._queues[pending.lane]:
            self._forget(pending)
        elif pending.lane is Lane.TYPED:
            for scorer, in_flight in self._scorers.items():
                if scorer.greeting.interleaves and pending in in_flight.jobs:
                    scorer.send(encode(Job(pending.job.id, "cancel")))

    @property
    def _queued(self) -> list[PendingJob]:
        return [pending for queue in self._queues.values() for pending in queue.values()]

    def _in(self, state: State) -> list[ScorerProcess]:
        return [scorer for scorer in self._scorers if scorer.state is state]

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _dispatch(self) -> None:
        self._dispatch_due = False
        if not any(self._queues.values()):
            return
        scorers, ready = self._scorers, self._in(State.READY)
        if len(ready) > 1:
            ready.sort(
                key=lambda c: (c.spec.rank, len(scorers[c].batches), scorers[c].last_sent_at)
            )
        for scorer in ready:
            in_flight = scorers[scorer]
            for lane in in_flight.lane_order():
                if not self._queues[lane]:
                    continue
                is_open = in_flight.accepts(lane, interleaves=scorer.greeting.interleaves)
                if is_open and (batch := self._take(lane, scorer, ready)):
                    in_flight.add(lane, batch, self._clock.now())
                    scorer.send(b"".join([encode(pending.job) for pending in batch.values()]))

    def _take(
        self, lane: Lane, scorer: ScorerProcess, ready: list[ScorerProcess]
    ) -> dict[int, PendingJob]:
        queue, rank = self._queues[lane], scorer.spec.rank
        better = [other for other in ready if other.spec.rank < rank]
        peers = sum(other.spec.rank == rank for other in ready)  # busy ones get a share too
        batch: dict[int, PendingJob] = {}
        tokens = 0
        for job_id, pending in queue.items():
            if scorer in pending.refusals or any(other not in pending.refusals for other in better):
                continue
            tokens += pending.tokens
            if pending.suspect and (batch or self._scorers[scorer].batches):
                break
            if batch and tokens > BATCH_TOKENS:
                break
            batch[job_id] = pending
            if pending.suspect or len(batch) * peers >= len(queue):
                break
        for job_id in batch:
            del queue[job_id]
        return batch

    def _receive(self, scorer: ScorerProcess, reports: list[Report]) -> None:
        in_flight, answers = self._scorers.get(scorer) or InFlight(), []
        for report in reports:
            if not (sent := in_flight.pop(report.id or 0)):
                continue
            pending, batch = sent
            if problem := "it is busy" if report.declined else pending.problem_with(report):
                in_flight.bad_answers += not report.declined
                pending.refusals[scorer] = f"{scorer.spec.device}: {problem}"
                self._retry(pending)
            else:
                in_flight.bad_answers = 0
                answers.append((pending, report))
                self._record_pace(pending.lane, batch)
        if answers:
            scorer.answered += len(answers)
            scorer.managed.restarts.worked()
        if in_flight.bad_answers >= MAX_BAD_ANSWERS:
            scorer.managed.fail(f"it gave {in_flight.bad_answers} bad answers in a row")
        self._dispatch()  # now, so that the scorer works while the replies are written
        for pending, report in answers:
            if report.error is None:
                self._settle(pending, ScorerAnswer(report, scorer.spec.device))
            else:
                self._settle(pending, RequestError(report.code, report.error))

    def _record_pace(self, lane: Lane, batch: SentBatch) -> None:
        if not batch.unanswered:
            pace = (self._clock.now() - batch.sent_at) / batch.size
            self.seconds_per_job[lane] = 0.25 * pace + 0.75 * self.seconds_per_job.get(lane, pace)

    def _state_changed(self, scorer: ScorerProcess) -> None:
        """Retries the jobs of a scorer whose state has changed, since it has lost them."""
        if scorer not in self._scorers:
            return
        sent, self._scorers[scorer] = self._scorers[scorer].jobs, InFlight()
        for pending in reversed(sent):
            pending.suspect = True
            pending.crashes += len(sent) == 1
            if pending.crashes < MAX_CRASHES:
                self._retry(pending)
                continue
            if pending.key:
                self._quarantine.put(pending.key, self._clock.now() + QUARANTINE_S)
            self._settle(pending, RequestError("internal", QUARANTINED))
        if scorer.greeting.kernels == "numpy" and not (self._told_of_numpy or forced_kernels()):
            self._told_of_numpy = True
            log.warning("the model runs on %s", why_numpy())
        if scorer.withdrew:
            del self._scorers[scorer]
        if scorer.withdrew or scorer.state is State.RETIRED:
            for pending in self._queued:
                if refusal := self._why_unanswerable(pending):
                    self._settle(pending, refusal)
        self._changed.set()
        self._dispatch()

    def _retry(self, pending: PendingJob) -> None:
        if not pending.waiters:
            self._forget(pending)
        elif refusal := self._why_unanswerable(pending):
            self._settle(pending, refusal)
        else:
            queue = self._queues[pending.lane]
            queue[pending.job.id] = pending
            queue.move_to_end(pending.job.id, last=False)

    def _why_unanswerable(self, pending: PendingJob) -> RequestError | None:
        """An error if no scorer can take the job, now or after a restart."""
        for scorer in self._scorers:
            if scorer.state is not State.RETIRED and scorer not in pending.refusals:
                return None
        reasons = "; ".join(
            pending.refusals.get(c) or f"{c.spec.device}: {c.managed.reason}" for c in self._scorers
        )
        return RequestError("unavailable", f"no scorer can answer ({reasons or 'none runs'})")

    def _forget(self, pending: PendingJob) -> None:
        self._queues[pending.lane].pop(pending.job.id, None)
        if pending.key:
            self._by_key.pop(pending.key, None)

    def _settle(self, pending: PendingJob, outcome: ScorerAnswer | RequestError) -> None:
        self._forget(pending)
        if pending.key and isinstance(outcome, ScorerAnswer):
            self.cache.put(pending.key, outcome)
        pending.outcome = outcome
        for waiter in pending.waiters:
            waiter.set()
        pending.waiters.clear()

    def _tick(self) -> None:
        self._watch.set(TICK_S, self._tick)
        now = self._clock.now()
        for scorer, in_flight in list(self._scorers.items()):
            scorer.tick(owes_work=bool(in_flight.batches))
            if typed := in_flight.batches.get(Lane.TYPED):
                if not any(pending.waiters for pending in typed.unanswered.values()):
                    self._clear_abandoned(scorer, in_flight, now)
            elif in_flight.batches and now - in_flight.last_sent_at > STUCK_ROUTE_S:
                scorer.managed.fail(f"it kept a route for {STUCK_ROUTE_S:.0f} s")

    def _clear_abandoned(self, scorer: ScorerProcess, in_flight: InFlight, now: float) -> None:
        """Restarts a scorer once abandoned work has delayed others longer than a restart would."""
        if in_flight.abandoned_since is None:
            in_flight.abandoned_since = now
        others_wait = Lane.ROUTES in in_flight.batches or any(self._queues.values())
        if others_wait and now - in_flight.abandoned_since >= (scorer.managed.boot_s or 0):
            scorer.managed.fail("it was busy with work that nobody wanted", blameless=True)
