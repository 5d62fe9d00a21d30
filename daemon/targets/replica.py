"""One server of a target, with what is known of its load and health."""

from dataclasses import dataclass, field

from ...router.policy.target import Target
from ..system.logs import log
from .address import Address
from .failures import Failure, Fault, retry_after_s
from .health import Health
from .ollama import ContextGuard

# A conversation leaves its replica, and that one's prefix cache, past this much more load.
BUSIER_BY_FACTOR, BUSIER_BY_REQUESTS = 1.25, 2


@dataclass(eq=False)
class Replica:
    name: str
    """The name of its target."""
    target: Target
    address: Address
    health: Health = field(default_factory=Health)
    guard: ContextGuard = field(default_factory=ContextGuard)
    removed: bool = False
    """A reload has taken it out of the policy."""
    in_flight: int = 0
    requests: int = 0
    failures: int = 0
    last_used: float = 0.0
    first_byte_s: float | None = None
    """A moving average."""

    def __str__(self) -> str:
        return f"{self.name} at {self.address.shown}" if self.target.replicas else self.name

    @property
    def has_room(self) -> bool:
        limit = self.target.max_concurrent
        return limit is None or self.in_flight < limit or self.removed

    def worked(self, began: float, now: float) -> None:
        if self.health.worked(began, now):
            log.info("target %s is back", self)
        self.first_byte_s = 0.2 * (now - began) + 0.8 * (self.first_byte_s or now - began)

    def failed(self, failure: Failure, request: int, began: float, now: float) -> None:
        """Starts a cooldown if the failure shows that it is unwell. `request` is a checksum."""
        unclear = failure.fault is Fault.UNCLEAR
        if failure.fault is Fault.TARGET or (
            unclear and self.health.is_unwell_after_error(request, now)
        ):
            if self.health.reason != str(failure):
                log.warning("target %s is down: %s", self, failure)
            self.failures += 1
            self.health.failed(str(failure), began, now, retry_after_s(failure.response))


def least_busy(replicas: list[Replica], familiar: Replica | None) -> Replica:
    """The least busy, unless the one that knows the conversation is not much busier."""
    best = min(replicas, key=lambda replica: (replica.in_flight, replica.last_used))
    tolerated = best.in_flight * BUSIER_BY_FACTOR + BUSIER_BY_REQUESTS
    return (
        familiar if familiar in replicas and familiar and familiar.in_flight < tolerated else best
    )
