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
from .batches import Batch, Desk
from .child import TICK_S, Child
from .jobs import Lane, Outcome, Ticket, Waiter
from .kernels import forced_kernels, why_numpy
from .specs import Spec

BATCH_TOKENS = 512
STRIKES = 2
QUARANTINE_S = 60.0
FLAWS_IN_A_ROW = 3
STUCK_ROUTE_S = 60.0
PEERS_BOOT_S = 2.0

POISON = "this request crashed or hung a scorer twice, so it is not being tried again"


class Supervisor:
    def __init__(self, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self._desks: dict[Child, Desk] = {}
        self._queues = {lane: OrderedDict[int, Ticket]() for lane in Lane}
        self._by_key: dict[bytes, Ticket] = {}
        self._quarantine: Cache[float] = Cache(256)
        self._ids = itertools.count(1)
        self._changed = asyncio.Event()
        self._watch = Alarm(self._clock)
        self._dispatch_due = self._told_of_numpy = False
        self._primer: Job | None = None
        self.seconds_per_job: dict[Lane, float] = {}

    async def start(self, specs: Sequence[Spec]) -> None:
        """Returns once a scorer is ready, and the others have had a moment to be."""
        self._loop = asyncio.get_running_loop()
        self._desks = {Child(s, self._clock, self._receive, self._notice): Desk() for s in specs}
        for child in self._desks:
            child.prime(self._primer)
            child.managed.start()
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
        if len(failed) == len(self._desks):
            raise SetupError("\n  ".join(["no scorer could start:", *dict.fromkeys(failed)]))
        for failure in failed:
            log.warning("going on without scorer %s", failure)

    async def close(self) -> None:
        self._watch.clear()
        desks, self._desks = self._desks, {}
        for ticket in [*(ticket for desk in desks.values() for ticket in desk.owed), *self._queued]:
            self._settle(ticket, RequestError("unavailable", "Turnout is shutting down"))
        await asyncio.gather(*(child.managed.close() for child in desks))

    def status(self) -> list[ScorerStatus]:
        return [child.status() for child in self._desks]

    def prime(self, question: Question | None) -> None:
        """Has each scorer meet the routes' question now, and at each later start."""
        self._primer = Job(next(self._ids), "classify", "", [question]) if question else None
        for child in self._desks:
            child.prime(self._primer)

    def unprimed_until(self) -> float:
        """When the scorers last finished with a new question: now, if one is still at it."""
        ready = self._in(State.READY)
        return min(self._clock.now(), max((child.primed_at for child in ready), default=-math.inf))

    def submit(self, ticket: Ticket, waiter: Waiter) -> Ticket:
        """The ticket that `waiter` now waits on. Raises RequestError if it has no hope."""
        if ticket.key and (twin := self._by_key.get(ticket.key)):
            twin.waiters.append(waiter)
            return twin
        if ticket.key and (self._quarantine.get(ticket.key) or 0) > self._clock.now():
            raise RequestError("internal", POISON)
        if refusal := self._hopeless(ticket):
            raise refusal
        ticket.job.id = next(self._ids)
        ticket.waiters.append(waiter)
        self._queues[ticket.lane][ticket.job.id] = ticket
        if ticket.key:
            self._by_key[ticket.key] = ticket
        if len(self._queues[ticket.lane]) == 1:
            self._dispatch()
        elif not self._dispatch_due:  # once, for all that came together
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)
        return ticket

    def abandon(self, ticket: Ticket, waiter: Waiter) -> None:
        """Work that nobody wants is dropped, but a route that has begun is worth caching."""
        if waiter not in ticket.waiters:
            return
        ticket.waiters.remove(waiter)
        if ticket.waiters:
            return
        if ticket.job.id in self._queues[ticket.lane]:
            self._forget(ticket)
        elif ticket.lane is Lane.TYPED:
            for child, desk in self._desks.items():
                if child.greeting.interleaves and ticket in desk.owed:
                    child.send(encode(Job(ticket.job.id, "cancel")))

    @property
    def _queued(self) -> list[Ticket]:
        return [ticket for queue in self._queues.values() for ticket in queue.values()]

    def _in(self, state: State) -> list[Child]:
        return [child for child in self._desks if child.state is state]

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _dispatch(self) -> None:
        self._dispatch_due = False
        if not any(self._queues.values()):
            return
        desks, ready = self._desks, self._in(State.READY)
        if len(ready) > 1:
            ready.sort(key=lambda c: (c.spec.rank, len(desks[c].batches), desks[c].last_given))
        for child in ready:
            desk = desks[child]
            for lane in desk.turns():
                if not self._queues[lane]:
                    continue
                is_open = desk.is_open(lane, interleaves=child.greeting.interleaves)
                if is_open and (batch := self._take(lane, child, ready)):
                    desk.give(lane, batch, self._clock.now())
                    child.send(b"".join([encode(ticket.job) for ticket in batch.values()]))

    def _take(self, lane: Lane, child: Child, ready: list[Child]) -> dict[int, Ticket]:
        queue, rank = self._queues[lane], child.spec.rank
        better = [other for other in ready if other.spec.rank < rank]
        peers = sum(other.spec.rank == rank for other in ready)  # busy ones will want their share
        batch: dict[int, Ticket] = {}
        tokens = 0
        for number, ticket in queue.items():
            if child in ticket.refusals or any(other not in ticket.refusals for other in better):
                continue
            tokens += ticket.tokens
            if ticket.suspect and (batch or self._desks[child].batches):
                break
            if batch and tokens > BATCH_TOKENS:
                break
            batch[number] = ticket
            if ticket.suspect or len(batch) * peers >= len(queue):
                break
        for number in batch:
            del queue[number]
        return batch

    def _receive(self, child: Child, reports: list[Report]) -> None:
        desk, answers = self._desks.get(child) or Desk(), []
        for report in reports:
            if not (owed := desk.take(report.id or 0)):
                continue
            ticket, batch = owed
            if flaw := "it is busy" if report.declined else ticket.flaw(report):
                desk.flaws += not report.declined
                ticket.refusals[child] = f"{child.spec.device}: {flaw}"
                self._retry(ticket)
            else:
                desk.flaws = 0
                answers.append((ticket, report))
                self._time(ticket.lane, batch)
        if answers:
            child.answered += len(answers)
            child.managed.restarts.worked()
        if desk.flaws >= FLAWS_IN_A_ROW:
            child.managed.fail(f"it gave {desk.flaws} bad answers in a row")
        self._dispatch()  # first, so that the scorer works while the replies are written
        for ticket, report in answers:
            outcome = report if report.error is None else RequestError(report.code, report.error)
            self._settle(ticket, outcome, child.spec.device)

    def _time(self, lane: Lane, batch: Batch) -> None:
        if not batch.tickets:
            pace = (self._clock.now() - batch.since) / batch.size
            self.seconds_per_job[lane] = 0.25 * pace + 0.75 * self.seconds_per_job.get(lane, pace)

    def _notice(self, child: Child) -> None:
        """A scorer has become ready, or has stopped being."""
        if child not in self._desks:
            return
        owed, self._desks[child] = self._desks[child].owed, Desk()
        for ticket in reversed(owed):
            ticket.suspect = True
            ticket.strikes += len(owed) == 1
            if ticket.strikes < STRIKES:
                self._retry(ticket)
                continue
            if ticket.key:
                self._quarantine.put(ticket.key, self._clock.now() + QUARANTINE_S)
            self._settle(ticket, RequestError("internal", POISON))
        if child.greeting.kernels == "numpy" and not (self._told_of_numpy or forced_kernels()):
            self._told_of_numpy = True
            log.warning("the model runs on %s", why_numpy())
        if child.withdrew:
            del self._desks[child]
        if child.withdrew or child.state is State.RETIRED:
            for ticket in self._queued:
                if refusal := self._hopeless(ticket):
                    self._settle(ticket, refusal)
        self._changed.set()
        self._dispatch()

    def _retry(self, ticket: Ticket) -> None:
        if not ticket.waiters:
            self._forget(ticket)
        elif refusal := self._hopeless(ticket):
            self._settle(ticket, refusal)
        else:
            queue = self._queues[ticket.lane]
            queue[ticket.job.id] = ticket
            queue.move_to_end(ticket.job.id, last=False)

    def _hopeless(self, ticket: Ticket) -> RequestError | None:
        """An error if no scorer can take the job, now or after a restart."""
        for child in self._desks:
            if child.state is not State.RETIRED and child not in ticket.refusals:
                return None
        reasons = "; ".join(
            ticket.refusals.get(c) or f"{c.spec.device}: {c.managed.reason}" for c in self._desks
        )
        return RequestError("unavailable", f"no scorer can answer ({reasons or 'none runs'})")

    def _forget(self, ticket: Ticket) -> None:
        self._queues[ticket.lane].pop(ticket.job.id, None)
        if ticket.key:
            self._by_key.pop(ticket.key, None)

    def _settle(self, ticket: Ticket, outcome: Outcome, device: str = "") -> None:
        self._forget(ticket)
        if ticket.keep and isinstance(outcome, Report):
            ticket.keep(outcome, device)
        waiters, ticket.waiters = ticket.waiters, []
        for waiter in waiters:
            waiter(outcome, device)

    def _tick(self) -> None:
        self._watch.set(TICK_S, self._tick)
        now = self._clock.now()
        for child, desk in list(self._desks.items()):
            child.tick(owes_work=bool(desk.batches))
            if typed := desk.batches.get(Lane.TYPED):
                if not any(ticket.waiters for ticket in typed.tickets.values()):
                    self._clear_unwanted(child, desk, now)
            elif desk.batches and now - desk.last_given > STUCK_ROUTE_S:  # a route's work is small
                child.managed.fail(f"it kept a route for {STUCK_ROUTE_S:.0f} s")

    def _clear_unwanted(self, child: Child, desk: Desk, now: float) -> None:
        """Restart a scorer once work that it cannot drop has cost others more than that would."""
        if desk.unwanted_since is None:
            desk.unwanted_since = now
        others_wait = Lane.ROUTES in desk.batches or any(self._queues.values())
        if others_wait and now - desk.unwanted_since >= (child.managed.boot_s or 0):
            child.managed.fail("it was busy with work that nobody wanted", blameless=True)
