"""Whether a replica should be sent requests. It has no clock: callers say what time it is."""

import math
from dataclasses import dataclass, field

FIRST_COOLDOWN_S = 3.0
LONGEST_COOLDOWN_S = 60.0
LONGEST_RETRY_AFTER_S = 3600.0
ERRORS_AS_EVIDENCE = 3
QUIET_S = 5.0


@dataclass
class Health:
    """A replica is up, or cooling down after a failure, or open to one probing request at a time.

    Only a request that began after the last failure counts. Those that were already in flight
    neither lengthen the cooldown nor end it.
    """

    reason: str | None = None
    """Why it last failed, unless it has worked since."""
    cooldowns: int = 0
    failed_at: float = 0.0
    cool_at: float = 0.0
    worked_at: float = -math.inf
    probing: bool = False
    errors: set[int] = field(default_factory=set)
    """Checksums of the requests that met a server error since it last worked."""

    def is_available(self, now: float) -> bool:
        return self.reason is None or (now >= self.cool_at and not self.probing)

    def state(self, now: float) -> str:
        return "up" if self.reason is None else "resting" if now < self.cool_at else "probing"

    def is_unwell_after_error(self, request: int, now: float) -> bool:
        """A request can provoke a server error, so it takes several, with no answer in between."""
        if len(self.errors) < ERRORS_AS_EVIDENCE:
            self.errors.add(request)
        elif self.reason and request in self.errors:
            return False
        return len(self.errors) == ERRORS_AS_EVIDENCE and now - self.worked_at > QUIET_S

    def failed(self, reason: str, began: float, now: float, retry_after_s: float | None) -> None:
        if self.reason is None or began >= self.cool_at:
            self.cooldowns += 1
            doubled = FIRST_COOLDOWN_S * 2 ** min(self.cooldowns - 1, 8)
            self.cool_at = now + min(LONGEST_COOLDOWN_S, doubled)
        if retry_after_s is not None:
            self.cool_at = now + min(retry_after_s, LONGEST_RETRY_AFTER_S)
        self.reason, self.failed_at = reason, now

    def worked(self, began: float, now: float) -> bool:
        """Returns whether that ended a cooldown."""
        self.worked_at = now
        self.errors.clear()
        if self.reason is None or began < self.failed_at:
            return False
        self.reason, self.cooldowns = None, 0
        return True
