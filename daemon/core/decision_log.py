"""Counts decisions, and tells of each new one once: to listeners, and to the opt-in log.

`turnout train` and `turnout eval` read that log.
"""

from collections import Counter
from collections.abc import Callable

from ...router.cache import Cache, digest
from ...router.policy.gate import Decision, excerpt
from ...router.wire.logs import DECISION_LOG_VERSION, LoggedDecision
from ..system.logs import LogFile, timestamp

REMEMBERED = 8192


class DecisionLog:
    def __init__(self, path: str | None, with_text: bool) -> None:
        self.counts = Counter[str]()
        self.listeners: list[Callable[[Decision, str], None]] = []
        self.file = LogFile(path, "--log-decisions") if path else None
        self._with_text = with_text
        self._told: Cache[bool] = Cache(REMEMBERED)

    def record(self, decision: Decision, target: str, text: str | None) -> None:
        self.counts[decision.source] += 1
        if not (self.listeners or self.file):
            return
        text = excerpt(text or "")
        if decision.source != "fallback":  # a conversation is decided again on every turn
            key = digest(f"{decision.label}\n{text}")
            if self._told.get(key) and decision.source != "model":
                return
            self._told.put(key, True)
        for listener in self.listeners:
            listener(decision, target)
        if self.file:
            # A cached decision that nobody was told of came after its deadline.
            source = "model" if decision.source == "cache" else decision.source
            kept = text if self._with_text and text else None
            label, confidence = decision.label, decision.confidence
            fields = label, confidence, source, target, kept, decision.likeness
            self.file.write(LoggedDecision(DECISION_LOG_VERSION, timestamp(), *fields))
