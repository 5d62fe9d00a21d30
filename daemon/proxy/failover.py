"""One request's way through the targets, until one takes it or none is left."""

import re
from dataclasses import dataclass, field

from ...router.policy.compiled import NoTarget, Policy
from ...router.policy.gate import Decision
from ...router.wire.logs import LoggedAttempt
from ..core.selection import Demand, place
from ..targets.client import Call, Outgoing
from ..targets.failures import Down, Fault
from ..targets.pool import Pool, Replica

CANNOT_COUNT = (404, 405, 413, 501)
ERROR = re.compile(rb'\s*\{\s*"error"\s*:\s*["{]')  # LM Studio's 200 for a path that it lacks


@dataclass
class Delivery:
    policy: Policy
    decision: Decision
    demand: Demand
    familiar: Replica | None = None
    """The replica that has served this conversation."""
    pinned: bool = False
    """That replica holds something that the request needs, so no other will do."""
    counts: bool = False
    """It only counts tokens. Not every server can, and one that cannot is passed over."""
    attempts: list[LoggedAttempt] = field(default_factory=list)
    failures: list[tuple[Replica, Down]] = field(default_factory=list)

    async def send(self, pool: Pool, request: Outgoing) -> tuple[Replica, Call]:
        """Raises NoTarget when none is left; `failures` then has what each one did."""
        tried: list[Replica] = []
        while True:
            name = place(self.policy, self.decision, self.demand, pool)
            replica = pool.pick(name, tried, self.familiar, pinned=self.pinned)
            if replica is None:
                self.demand.ruled_out[name] = self._last_failure(name)
                continue
            tried.append(replica)
            self.attempts.append(attempt := LoggedAttempt(name))
            try:
                return replica, await self._call(pool, replica, request)
            except Down as down:
                attempt.failure = str(down)
                self.failures.append((replica, down.with_traceback(None)))
                if down.fault is Fault.OVERFLOW:
                    self._rule_out_no_larger(replica)

    def never_fits(self, refusal: NoTarget) -> bool:
        """Whether some target was refused for its size alone."""
        needs, targets = self.demand.needs, self.policy.targets
        prompt = needs.tokens - needs.output_tokens
        return any(
            name in self.demand.candidates and refusal.refused[name] == target.too_small(prompt)
            for name, target in targets.items()
            if name in refusal.refused
        )

    async def _call(self, pool: Pool, replica: Replica, request: Outgoing) -> Call:
        call = await pool.call(replica, request)
        if self.counts and _cannot_count(call):
            call.close()
            raise Down("it cannot count these tokens", fault=Fault.DECLINED)
        return call

    def _last_failure(self, name: str) -> str:
        reasons = [str(down) for replica, down in self.failures if replica.name == name]
        return reasons[-1] if reasons else "a reload has removed it"

    def _rule_out_no_larger(self, full: Replica) -> None:
        self.demand.ruled_out[full.name] = "its context is too small"
        for name, target in self.policy.targets.items():
            if target.context and target.context <= (full.target.context or 0):
                self.demand.ruled_out.setdefault(name, f"it is no larger than {full.name}")


def _cannot_count(call: Call) -> bool:
    return call.status in CANNOT_COUNT or (call.status == 200 and bool(ERROR.match(call.first)))
