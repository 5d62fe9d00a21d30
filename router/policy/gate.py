"""The decisions that need no model: the policy's rules, then the size gate. Else, its job."""

import msgspec

from ..conversation.opening import Opening
from ..wire import MIN_LIKENESS, Job, Json, Question, confidence
from ..wire.replies import Routed
from .compiled import LONG_DOC, Policy
from .cost_model import SCORED

UNKNOWN = "unknown"
EXCERPT_CHARS = 2048
DOCUMENT_JOB = "a summary, translation or extract of a supplied document, or an answer from it"


class Decision(msgspec.Struct, frozen=True):
    """A conversation's class, and where that came from."""

    label: str
    confidence: float
    source: str
    probabilities: dict[str, float] | None = None
    scorer: str | None = None
    reason: str | None = None
    scores: dict[str, float] | None = None
    """Each target's, as a model trained on outcomes predicts it."""
    likeness: float | None = None
    difficulty: float | None = None

    @classmethod
    def fallback(cls, reason: str) -> "Decision":
        return cls(UNKNOWN, 0.0, "fallback", reason=reason)

    @classmethod
    def scored(
        cls, probabilities: dict[str, float], scorer: str, likeness: float | None = None
    ) -> "Decision":
        label = max(probabilities, key=probabilities.__getitem__)
        rounded = {name: round(p, 4) for name, p in probabilities.items()}
        sureness = round(confidence(probabilities.values()), 4)
        likeness = None if likeness is None else round(likeness, 4)
        return cls(label, sureness, "model", rounded, scorer, likeness=likeness)

    @classmethod
    def predicted(cls, scores: dict[str, float], scorer: str) -> "Decision":
        rounded = {name: round(score, 4) for name, score in scores.items()}
        return cls(SCORED, max(rounded.values()), "model", scorer=scorer, scores=rounded)

    def reply(
        self, target: str, decision_ms: float | None = None, min_likeness: float = MIN_LIKENESS
    ) -> Json:
        return Routed(
            label=self.label,
            confidence=self.confidence,
            probabilities=self.probabilities,
            scores=self.scores,
            likeness=self.likeness,
            like_no_class=self.likeness is not None and self.likeness < min_likeness,
            device=target,
            source=self.source,
            scorer=self.scorer,
            reason=self.reason,
            decision_ms=decision_ms,
        ).as_dict()


def decide_early(policy: Policy, opening: Opening, body: Json) -> Decision | None:
    """The decision, unless it takes a model."""
    text = opening.text or ""
    for rule in policy.rules:
        if rule.holds(text, body):
            return Decision(rule.label, 1.0, "rule")
    if opening.label and opening.label in policy.classes:
        return Decision(opening.label, 1.0, "rule")
    # What is attached with no size, such as a PDF, cannot be read, and is surely a document.
    readable = policy.reads_long and text and not opening.attached_unsized
    if is_past_gate(policy, opening) and not readable:
        return Decision(LONG_DOC, 1.0, "gate")
    return None if text else Decision.fallback("there is no user text to classify")


def is_past_gate(policy: Policy, opening: Opening) -> bool:
    size = len(opening.text or "") + opening.attached_chars
    return policy.gate_chars is not None and (opening.attached_unsized or size >= policy.gate_chars)


def classify_job(policy: Policy, opening: Opening) -> Job:
    """What the model is asked. Past the gate, it may also answer `long_doc`."""
    text, question = excerpt(opening.text or ""), policy.question
    past_gate = is_past_gate(policy, opening)
    if past_gate and opening.attached_text:
        text = excerpt(f"{text}\n\n{opening.attached_text}")
    if past_gate and question and LONG_DOC not in question.labels:
        question = _with_option(question, LONG_DOC, DOCUMENT_JOB)
    return Job(0, "classify", text, [question] if question else [], past_gate=past_gate)


def _with_option(question: Question, label: str, description: str) -> Question:
    labels, descriptions = [*question.labels, label], [*question.descriptions, description]
    return msgspec.structs.replace(question, labels=labels, descriptions=descriptions, order=None)


def excerpt(text: str) -> str:
    """The head and tail of a long text, where a request says what it wants."""
    if len(text) <= 2 * EXCERPT_CHARS:
        return text
    return f"{text[:EXCERPT_CHARS]}\n{text[-EXCERPT_CHARS:]}"
