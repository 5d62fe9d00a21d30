"""The policy's targets as they are now: their replicas, load, health, and what has been learnt."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...router.policy.compiled import Policy
from ...router.policy.fit import Capacity, OwnContext
from ...router.policy.selection import TargetHealth
from ...router.policy.target import Target
from ...router.wire import RequestError
from ...router.wire.replies import ReplicaStatus, TargetStatus
from ..system.clock import Clock
from ..system.managed import State
from .address import Address
from .attempt import Attempt
from .client import Client
from .failures import Failure
from .launcher import Launcher
from .ollama import ask_context, is_ollama
from .replica import Replica, least_busy

MOST_QUEUED = 512
"""For each target."""
LONGEST_QUEUE_S = 900.0
RELEARN_S = 300.0
"""A server may be upgraded or restarted with other settings, so what it lacked is asked again."""


class _Waiter(NamedTuple):
    replicas: Sequence[Replica]
    granted: asyncio.Future[Attempt]


class Pool(TargetHealth):
    def __init__(self, policy: Policy, clock: Clock | None = None) -> None:
        self.client = Client()
        self.replicas: dict[str, list[Replica]] = {}
        self._clock = clock or Clock()
        self._launcher = Launcher(self.client, self._clock)
        self._waiters: list[_Waiter] = []
        self._capacities = defaultdict[str, Capacity](Capacity)
        self._lacks_until: dict[tuple[str, str], float] = {}
        self._asked: dict[str, tuple[str, float]] = {}
        """For each target, the model whose context it was last asked for, and when."""
        self.reconcile(policy)

    def reconcile(self, policy: Policy) -> None:
        """Follows a new policy. A server that is unchanged keeps its process, health and counts."""
        old = {
            _identity(name, url, replica.target): replica
            for name, replicas in self.replicas.items()
            for url, replica in zip(replicas[0].target.urls, replicas, strict=True)
        }
        for name, replicas in self.replicas.items():
            if replicas[0].target != policy.targets.get(name):
                self._capacities.pop(name, None)
        self._lacks_until, self._asked, self.replicas = {}, {}, {}
        for name, target in policy.targets.items():
            for url in target.urls:
                replica = old.pop(_identity(name, url, target), None)
                replica = replica or Replica(name, target, Address(url))
                replica.target = target
                self.replicas.setdefault(name, []).append(replica)
        for replica in old.values():
            replica.removed = True
        self._launcher.reconcile(policy.targets)
        self._admit_waiters()

    async def close(self) -> None:
        await self._launcher.close()
        await self.client.close()

    def cooldown(self, name: str) -> str | None:
        replicas = self.replicas.get(name, ())
        for replica in replicas:
            if not replica.health.reason or replica.health.is_available(self._clock.now()):
                return None
        return f"it is resting: {replicas[0].health.reason}" if replicas else None

    def is_full(self, name: str) -> bool:
        return not any(replica.has_room for replica in self.usable(name))

    def is_loaded(self, name: str) -> bool:
        launch = self._launcher.by_name.get(name)
        return launch is not None and launch.state in (State.STARTING, State.READY)

    def is_running(self, name: str) -> bool:
        launch = self._launcher.by_name.get(name)
        return launch is None or launch.state is State.READY

    def lacks(self, name: str, feature: str) -> bool:
        until = self._lacks_until.get((name, feature))
        return until is not None and self._clock.now() < until

    def note_lack(self, name: str, feature: str) -> None:
        self._lacks_until[name, feature] = self._clock.now() + RELEARN_S

    def capacity(self, name: str) -> Capacity:
        return self._capacities[name]

    async def learn_context(self, attempt: Attempt, model: str) -> None:
        """Finds out whether the server is Ollama, and where it would cut. Raises Failure."""
        name, now = attempt.replica.name, self._clock.now()
        asked_for, asked_at = self._asked.get(name, (None, now))
        if self.lacks(name, "/api/ps") or (asked_for == model and now - asked_at < RELEARN_S):
            return
        try:
            answers = await is_ollama(attempt.fetch)
        except Failure:  # the request itself will show what is wrong
            return
        found = await ask_context(attempt.fetch, model) if answers else None
        self._capacities[name].own_context = found and OwnContext(model, *found)
        self._asked[name] = model, now
        if not answers:
            self.note_lack(name, "/api/ps")

    def usable(self, name: str, tried: Collection[Replica] = ()) -> list[Replica]:
        """A target's untried replicas, without those in a cooldown unless all are in one."""
        left = [replica for replica in self.replicas.get(name, ()) if replica not in tried]
        if len(left) < 2:
            return left
        now = self._clock.now()
        return [replica for replica in left if replica.health.is_available(now)] or left

    async def acquire(
        self, replicas: Sequence[Replica], familiar: Replica | None = None
    ) -> Attempt:
        """A place on one of these. If all are full, requests wait in order of arrival."""
        if free := [replica for replica in replicas if replica.has_room]:
            return self._attempt(least_busy(free, familiar) if free[1:] else free[0])
        name = replicas[0].name
        if self._queued(name) >= MOST_QUEUED:
            raise RequestError("unavailable", f"{MOST_QUEUED} requests already wait for {name}")
        waiter = _Waiter(replicas, asyncio.get_running_loop().create_future())
        self._waiters.append(waiter)
        granted = waiter.granted

        def give_up() -> None:
            if not granted.done():
                message = f"{name} had no room for {LONGEST_QUEUE_S:g} s"
                granted.set_exception(RequestError("unavailable", message))

        timer = self._clock.after(LONGEST_QUEUE_S, give_up)
        try:
            return await granted
        except asyncio.CancelledError:
            if not granted.cancelled() and not granted.exception():
                with granted.result():  # the place came just as the client left, so give it up
                    pass
            raise
        finally:
            timer.cancel()
            with suppress(ValueError):
                self._waiters.remove(waiter)

    def status(self) -> list[TargetStatus]:
        return [self._status(name, replicas) for name, replicas in self.replicas.items()]

    def _attempt(self, replica: Replica) -> Attempt:
        return Attempt(replica, self.client, self._launcher, self._clock, self._admit_waiters)

    def _admit_waiters(self) -> None:
        for replicas, granted in self._waiters:
            if not granted.done() and (free := [each for each in replicas if each.has_room]):
                granted.set_result(self._attempt(free[0]))

    def _queued(self, name: str) -> int:
        return sum(waiter.replicas[0].name == name for waiter in self._waiters)

    def _status(self, name: str, replicas: list[Replica]) -> TargetStatus:
        now, launch = self._clock.now(), self._launcher.by_name.get(name)
        each = [
            ReplicaStatus(r.address.shown, r.health.state(now), r.in_flight, r.health.reason)
            for r in replicas
        ]
        state = min((replica.state for replica in each), key=("up", "probing", "resting").index)
        if launch and launch.state is not State.READY and state != "resting":
            state = launch.state.value
        timed = [r.first_byte_s for r in replicas if r.first_byte_s is not None]
        return TargetStatus(
            name=name,
            state=state,
            in_flight=sum(replica.in_flight for replica in replicas),
            queued=self._queued(name) + (len(launch.waiters) if launch else 0),
            requests=sum(replica.requests for replica in replicas),
            failures=sum(replica.failures for replica in replicas),
            first_byte_ms=round(1000 * sum(timed) / len(timed), 2) if timed else None,
            replicas=each,
        )


def _identity(name: str, url: str, target: Target) -> tuple[object, ...]:
    """With another command or environment it is another server, whose health is not known."""
    return name, url, target.command, *sorted(target.env.items())
