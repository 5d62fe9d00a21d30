"""The decisions that need no model: the policy's rules, then the size gate."""

import msgspec

from .opening import Opening
from .policy import LONG_DOC, Policy
from .wire import Json, confidence

UNKNOWN = "unknown"
EXCERPT_CHARS = 2048


class Decision(msgspec.Struct, frozen=True):
    """A conversation's class, and where that came from."""

    label: str
    confidence: float
    source: str
    probabilities: dict[str, float] | None = None
    scorer: str | None = None
    reason: str | None = None

    @classmethod
    def fallback(cls, reason: str) -> "Decision":
        return cls(UNKNOWN, 0.0, "fallback", reason=reason)

    @classmethod
    def scored(cls, probabilities: dict[str, float], scorer: str) -> "Decision":
        label = max(probabilities, key=probabilities.__getitem__)
        rounded = {name: round(p, 4) for name, p in probabilities.items()}
        return cls(label, round(confidence(probabilities.values()), 4), "model", rounded, scorer)

    def reply(self, target: str) -> Json:
        fields: Json = {"class": self.label, "confidence": self.confidence}
        if self.probabilities:
            fields["probabilities"] = self.probabilities.copy()
        fields["device"], fields["source"] = target, self.source
        if self.scorer:
            fields["scorer"] = self.scorer
        if self.reason:
            fields["reason"] = self.reason
        return fields


def decide_early(policy: Policy, opening: Opening, body: Json) -> Decision | None:
    """The decision, unless it takes a model."""
    text = opening.text or ""
    for rule in policy.rules:
        if rule.holds(text, body):
            return Decision(rule.label, 1.0, "rule")
    gate = policy.gate_chars
    if gate is not None and (
        opening.attached_unsized or len(text) + opening.attached_chars >= gate
    ):
        return Decision(LONG_DOC, 1.0, "gate")
    return None if text else Decision.fallback("there is no user text to classify")


def excerpt(text: str) -> str:
    """The head and tail of a text that the gate let through because it is off or wide."""
    if len(text) <= 2 * EXCERPT_CHARS:
        return text
    return f"{text[:EXCERPT_CHARS]}\n{text[-EXCERPT_CHARS:]}"
