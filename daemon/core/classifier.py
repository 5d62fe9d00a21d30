"""Finds a conversation's class: from a rule or the gate, the cache, a model, or the fallback."""

import msgspec

from ...router.cache import digest
from ...router.policy.compiled import Policy
from ...router.policy.gate import Decision, classify_job, settle
from ...router.reading import Reading
from ...router.wire import Job, RequestError, encode
from ..scoring.jobs import PendingJob, ScorerAnswer
from .admission import Overloaded, Permit
from .scheduler import Scheduler


class Classifier:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.cache = scheduler.supervisor.cache

    def known(self, policy: Policy, reading: Reading) -> Decision | None:
        """The decision, if a rule, the gate or the cache gives it without waiting."""
        if reading.decision:
            return reading.decision
        answer = self.cache.get(_cache_key(classify_job(policy, reading.opening)))
        return settle(policy, reading.opening, _cached_decision(answer)) if answer else None

    async def classify(
        self, policy: Policy, reading: Reading, permit: Permit, deadline_ms: float | None = None
    ) -> Decision:
        """A failure gives the fallback. Overload, or any under a strict policy, is raised."""
        if reading.decision:
            return reading.decision
        job = classify_job(policy, reading.opening)
        if answer := self.cache.get(key := _cache_key(job)):
            return settle(policy, reading.opening, _cached_decision(answer))
        targets = policy.cost_model.prices if policy.cost_model else ()
        try:
            pending = PendingJob(job, key, policy.classes, targets)
            answer = await self._scheduler.run(pending, permit, deadline_ms)
        except RequestError as error:
            if policy.strict or isinstance(error, Overloaded):
                raise
            return Decision.fallback(str(error))
        # When several requests waited for one job, only the first reports it as the model's.
        found = answer.decision or msgspec.structs.replace(_cached_decision(answer), source="model")
        return settle(policy, reading.opening, found)


def _cache_key(job: Job) -> bytes:
    """Covers everything that the model is told, so a new question misses the cache."""
    return digest(encode(job).decode())


def _cached_decision(answer: ScorerAnswer) -> Decision:
    if answer.decision is None:
        report, device = answer.report, answer.device
        if report.scores:
            decision = Decision.predicted(report.scores, device)
        else:
            decision = Decision.scored(
                report.probabilities or {}, device, report.likeness, report.difficulty
            )
        answer.decision = msgspec.structs.replace(decision, source="cache")
    return answer.decision
