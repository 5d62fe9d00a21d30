"""The policy's targets as they are now: their replicas, load and health."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from ...router.policy.compiled import Policy
from ...router.policy.target import Target
from ...router.wire.replies import ReplicaStatus, TargetStatus
from ..core.callbacks import aside
from ..core.selection import Outlook
from ..proxy.splice import with_field
from ..system.clock import Clock
from ..system.logs import log
from ..system.managed import State
from .address import Address
from .client import CONNECT_S, Call, Caller, Outgoing
from .failures import Down, Fault, Refused, Reset, retry_after_s
from .health import Health
from .launch import Launch
from .launcher import Launcher

# A conversation leaves its replica, and that one's prefix cache, past this much more load.
BUSIER_BY_FACTOR, BUSIER_BY_REQUESTS = 1.25, 2


@dataclass(eq=False)
class Replica:
    name: str
    """Its target's."""
    target: Target
    address: Address
    health: Health = field(default_factory=Health)
    in_flight: int = 0
    requests: int = 0
    failures: int = 0
    last_used: float = 0.0
    first_byte_s: float | None = None
    """A moving average."""


class Pool(Outlook):
    def __init__(self, policy: Policy, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self._caller = Caller()
        self._launcher = Launcher(self._caller, self._clock)
        self.replicas: dict[str, list[Replica]] = {}
        self.reconcile(policy)

    def reconcile(self, policy: Policy) -> None:
        """What is unchanged keeps its process, health and counts."""
        old = {
            _key(name, url, replica.target): replica
            for name, replicas in self.replicas.items()
            for url, replica in zip(replicas[0].target.urls, replicas, strict=True)
        }
        self.replicas = {}
        for name, target in policy.targets.items():
            for url in target.urls:
                replica = old.get(_key(name, url, target))
                replica = replica or Replica(name, target, Address(url))
                replica.target = target
                self.replicas.setdefault(name, []).append(replica)
        self._launcher.reconcile(policy.targets)

    async def close(self) -> None:
        await self._launcher.close()
        await self._caller.close()

    def resting(self) -> Mapping[str, str]:
        now = self._clock.now()
        return {
            name: f"it is resting: {replicas[0].health.reason}"
            for name, replicas in self.replicas.items()
            if not any(replica.health.is_available(now) for replica in replicas)
        }

    def loaded(self) -> Collection[str]:
        launches = self._launcher.by_name.items()
        return [name for name, x in launches if x.state in (State.STARTING, State.READY)]

    def pick(
        self,
        name: str,
        tried: Collection[Replica] = (),
        familiar: Replica | None = None,
        *,
        pinned: bool = False,
    ) -> Replica | None:
        """The one that knows the conversation, unless it is much busier; else the least busy."""
        now = self._clock.now()
        if pinned and familiar in self.replicas.get(name, ()):
            return None if familiar in tried else familiar
        left = [replica for replica in self.replicas.get(name, ()) if replica not in tried]
        left = [replica for replica in left if replica.health.is_available(now)] or left
        best = min(left, key=lambda replica: (replica.in_flight, replica.last_used), default=None)
        if best and familiar and familiar in left:
            tolerated = best.in_flight * BUSIER_BY_FACTOR + BUSIER_BY_REQUESTS
            return familiar if familiar.in_flight < tolerated else best
        return best

    async def call(self, replica: Replica, request: Outgoing) -> Call:
        """Starts the target if need be. Raises Down, and rests the replica if it is to blame."""
        health, began = replica.health, self._clock.now()
        probe = health.reason is not None and not health.probing
        health.probing |= probe
        replica.in_flight += 1
        replica.requests += 1
        replica.last_used = began
        try:
            call = await self._call_when_running(replica, request)
        except BaseException as error:
            self._left(replica)
            if isinstance(error, Down):
                self._failed(replica, began, error)
            raise
        finally:
            health.probing &= not probe
        if health.worked(began):
            log.info("target %s is back", self._title(replica))
        took = self._clock.now() - began
        replica.first_byte_s = 0.2 * took + 0.8 * (replica.first_byte_s or took)
        call.on_close.append(partial(self._left, replica))
        call.on_break = lambda down: self._failed(replica, self._clock.now(), down)
        return call

    def is_running(self, name: str) -> bool:
        launch = self._launcher.by_name.get(name)
        return launch is None or launch.state is State.READY

    async def ask(self, name: str, request: Outgoing) -> bytes:
        """The start of the reply to a small question of Turnout's own. Raises Down."""
        replica = self.pick(name) or self.replicas[name][0]
        target = msgspec.structs.replace(replica.target, first_byte_s=CONNECT_S, idle_s=CONNECT_S)
        with await self._caller.call(name, target, replica.address, request) as call:
            return call.first

    def status(self) -> list[TargetStatus]:
        return [self._status(name, replicas) for name, replicas in self.replicas.items()]

    async def _call_when_running(self, replica: Replica, request: Outgoing) -> Call:
        if request.body is not None and request.names_model and (model := replica.target.model):
            body = await aside(len(request.body), with_field, request.body, "model", model)
            request = replace(request, body=body)
        if replica not in self.replicas.get(replica.name, ()):
            raise Down("a reload has removed it", fault=Fault.DECLINED)
        launch = self._launcher.by_name.get(replica.name)
        if launch is None:
            await self._launcher.vacated(replica.address)
            return await self._caller.call(replica.name, replica.target, replica.address, request)
        try:
            return await self._call_launched(launch, replica, request)
        except Refused:  # its server had died unnoticed, and is now being started again
            return await self._call_launched(launch, replica, request)

    async def _call_launched(self, launch: Launch, replica: Replica, request: Outgoing) -> Call:
        await self._launcher.acquire(launch)
        run, address = launch.managed.runs, replica.address
        try:
            try:
                call = await self._caller.call(replica.name, replica.target, address, request)
            except Reset as reset:  # a process that dies resets only what it has not read
                gone = await self._caller.has_gone(address, launch.target.health)
                raise Refused(str(reset)) if gone or launch.managed.runs != run else reset from None
        except BaseException as error:
            if isinstance(error, Refused) and launch.managed.runs == run:
                launch.managed.fail("its server stopped listening")
            self._launcher.release(launch)
            raise
        launch.managed.restarts.worked()
        call.on_close.append(partial(self._launcher.release, launch))
        return call

    def _left(self, replica: Replica) -> None:
        replica.in_flight -= 1

    def _failed(self, replica: Replica, began: float, down: Down) -> None:
        if down.fault is not Fault.DOWN:
            return
        if replica.health.reason != str(down):
            log.warning("target %s is down: %s", self._title(replica), down)
        replica.failures += 1
        replica.health.failed(str(down), began, self._clock.now(), retry_after_s(down.rejection))

    def _title(self, replica: Replica) -> str:
        several = bool(replica.target.replicas)
        return f"{replica.name} at {replica.address.shown}" if several else replica.name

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
            queued=len(launch.waiters) if launch else 0,
            requests=sum(replica.requests for replica in replicas),
            failures=sum(replica.failures for replica in replicas),
            first_byte_ms=round(1000 * sum(timed) / len(timed), 2) if timed else None,
            replicas=each,
        )


def _key(name: str, url: str, target: Target) -> tuple[object, ...]:
    """With another command or environment it is another server, whose health is not known."""
    return name, url, target.command, *sorted(target.env.items())
