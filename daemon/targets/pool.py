"""The policy's targets as they are now: their replicas, load, health, and what has been learnt."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...router.apis import ApiName
from ...router.conversation.needs import Needs
from ...router.policy.compiled import Policy
from ...router.policy.fit import Capacity
from ...router.policy.selection import TargetHealth
from ...router.policy.target import Target
from ...router.wire import Json, RequestError
from ...router.wire.replies import ReplicaStatus, TargetStatus
from ..system.clock import Clock
from ..system.managed import State
from .address import Address
from .attempt import Attempt
from .client import Client
from .launcher import Launcher
from .ollama import PORT, RELEARN_S, SMALLEST_CONTEXT, ContextGuard, Prompt
from .replica import Replica, least_busy

MOST_QUEUED = 512
"""For each target."""
LONGEST_QUEUE_S = 900.0


class _Waiter(NamedTuple):
    replicas: Sequence[Replica]
    granted: asyncio.Future[Attempt]


class TargetPool(TargetHealth):
    def __init__(self, policy: Policy, clock: Clock | None = None) -> None:
        self.client = Client()
        self.replicas: dict[str, list[Replica]] = {}
        self._clock = clock or Clock()
        self._launcher = Launcher(self.client, self._clock)
        self._waiters: list[_Waiter] = []
        self._capacities = defaultdict[str, Capacity](Capacity)
        self._lacks_until: dict[tuple[str, str], float] = {}
        self._context_until: dict[str, float] = {}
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
        self._lacks_until, self._context_until, self.replicas = {}, {}, {}
        for name, target in policy.targets.items():
            for url in target.urls:
                replica = old.pop(_identity(name, url, target), None)
                replica = replica or Replica(name, target, Address(url))
                replica.target, replica.guard = target, ContextGuard()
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
        return f"it is cooling down: {replicas[0].health.reason}" if replicas else None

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
        capacity = self._capacities[name]
        if capacity.own_context and self._clock.now() >= self._context_until.get(name, 0):
            capacity.own_context = None
        return capacity

    def context(self, name: str) -> int | None:
        """The tokens that a target holds, by the policy and by what Ollama has said."""
        replicas = self.replicas[name]
        said = [own.limit(None) for replica in replicas if (own := replica.guard.context)]
        return min(filter(None, [replicas[0].target.context, *said]), default=None)

    async def why_it_would_cut(
        self, attempt: Attempt, model: str | None, api: ApiName, needs: Needs, body: Json
    ) -> str | None:
        """The last check before sending, in case the server is Ollama. Raises Failure."""
        replica, name, target = attempt.replica, attempt.replica.name, attempt.replica.target
        asked, capacity = needs.context if api == "ollama" else None, self.capacity(name)
        sizes = SMALLEST_CONTEXT, asked, name in self.replicas and self.context(name)
        if not model or needs.may_truncate or capacity.safely(needs) <= min(filter(None, sizes)):
            return None
        said_to_be = replica.address.port == PORT or (target.lists_apis and "ollama" in target.apis)
        if target.hosted and not said_to_be:
            return None
        # A sample is not masked, so it does not leave the network.
        prompt, now = (
            Prompt(model, needs, asked, None if target.hosted else body),
            self._clock.now(),
        )
        reason = await replica.guard.why_it_would_cut(attempt.fetch, prompt, capacity, now)
        capacity.own_context, self._context_until[name] = replica.guard.context, now + RELEARN_S
        return reason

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
