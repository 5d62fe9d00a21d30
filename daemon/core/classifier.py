"""A conversation's class: from its reading, else the cache, else a model, else the fallback."""

from collections.abc import Callable
from functools import partial

import msgspec

from ...router.cache import Cache, digest
from ...router.policy.compiled import Policy
from ...router.policy.gate import Decision, classify_job
from ...router.reading import Reading
from ...router.wire import Report, RequestError, encode
from ..scoring.jobs import Outcome, Ticket
from .admission import Overloaded, Permit
from .callbacks import Cancel, nothing
from .pending import Errands

CACHED_OPENINGS = 8192


class Scored(msgspec.Struct):
    report: Report
    device: str
    decision: Decision
    """As every request but the one that was scored hears it."""
    heard: bool = False


class Classifier:
    def __init__(self, errands: Errands) -> None:
        self._errands = errands
        self.cache: Cache[Scored] = Cache(CACHED_OPENINGS)

    def classify(
        self,
        policy: Policy,
        reading: Reading,
        permit: Permit,
        deadline_ms: float | None,
        done: Callable[[Decision | RequestError], None],
    ) -> Cancel:
        """A fault gives the fallback, unless the policy is strict."""
        if reading.decision:
            done(reading.decision)
            return nothing
        job = classify_job(policy, reading.opening)
        key = digest(encode(job).decode())  # all that the model is told
        if cached := self.cache.get(key):
            done(cached.decision)
            return nothing

        def scored(outcome: Outcome, device: str) -> None:
            if isinstance(outcome, RequestError):
                refused = policy.strict or isinstance(outcome, Overloaded)
                return done(outcome if refused else Decision.fallback(str(outcome)))
            kept = self.cache.get(key) or self._keep(key, outcome, device)
            source, kept.heard = "cache" if kept.heard else "model", True
            done(msgspec.structs.replace(kept.decision, source=source))

        keep, recall = partial(self._keep, key), partial(self._recall, key)
        targets = policy.cost_model.prices if policy.cost_model else ()
        ticket = Ticket(job, key, policy.classes, keep, recall, targets)
        return self._errands.run(ticket, permit, deadline_ms, scored)

    def _keep(self, key: bytes, report: Report, device: str) -> Scored:
        if report.scores:
            decision = Decision.predicted(report.scores, device)
        else:
            decision = Decision.scored(report.probabilities or {}, device, report.likeness)
        kept = Scored(report, device, msgspec.structs.replace(decision, source="cache"))
        self.cache.put(key, kept)
        return kept

    def _recall(self, key: bytes) -> tuple[Report, str] | None:
        kept = self.cache.get(key)
        return (kept.report, kept.device) if kept else None
