"""The decisions that need no model, the job for a model, and what is made of its answer."""

import msgspec

from ..conversation.opening import Opening
from ..privacy import first_rule
from ..wire import LONG_DOC, MIN_LIKENESS, Job, Json, Question, confidence
from .compiled import Policy
from .cost_model import SCORED

UNKNOWN = "unknown"
EXCERPT_CHARS = 2048
DIFFICULTY_WITH_HISTORY = 0.75
"""The least difficulty of a turn that comes after more than the model has read."""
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
    """The chance that a model of 1 to 4B parameters would answer badly, if the scorer rates it."""

    @classmethod
    def fallback(cls, reason: str) -> "Decision":
        return cls(UNKNOWN, 0.0, "fallback", reason=reason)

    @classmethod
    def scored(
        cls,
        probabilities: dict[str, float],
        scorer: str,
        likeness: float | None = None,
        difficulty: float | None = None,
    ) -> "Decision":
        label = max(probabilities, key=probabilities.__getitem__)
        rounded = {name: round(p, 4) for name, p in probabilities.items()}
        sureness = round(confidence(probabilities.values()), 4)
        likeness = None if likeness is None else round(likeness, 4)
        hard = None if difficulty is None else round(difficulty, 4)
        return cls(label, sureness, "model", rounded, scorer, likeness=likeness, difficulty=hard)

    @classmethod
    def predicted(cls, scores: dict[str, float], scorer: str) -> "Decision":
        rounded = {name: round(score, 4) for name, score in scores.items()}
        return cls(SCORED, max(rounded.values()), "model", scorer=scorer, scores=rounded)

    def reply(
        self, target: str, decision_ms: float | None = None, min_likeness: float = MIN_LIKENESS
    ) -> Json:
        """The fields of a RouteReply."""
        unlike = self.likeness is not None and self.likeness < min_likeness
        fields = {
            "class": self.label,
            "confidence": self.confidence,
            "probabilities": self.probabilities,
            "scores": self.scores,
            "difficulty": self.difficulty,
            "likeness": self.likeness,
            "like_no_class": unlike or None,
            "device": target,
            "source": self.source,
            "scorer": self.scorer,
            "reason": self.reason,
            "decision_ms": decision_ms,
        }
        return {name: value for name, value in fields.items() if value is not None}


def decide_early(policy: Policy, opening: Opening, body: Json) -> Decision | None:
    """The decision, unless it takes a model."""
    text = opening.text or ""
    if label := first_rule(policy, text, body):
        return Decision(label, 1.0, "rule")
    if opening.label and opening.label in policy.classes:
        return Decision(opening.label, 1.0, "rule")
    if is_past_gate(policy, opening):
        private = _private_classes(policy)
        # What is attached with no size, such as a PDF, cannot be read, and is surely a document.
        if opening.attached_unsized and private and policy.question:
            return Decision(private[0], 1.0, "gate")
        if private and (text or opening.attached_text):
            return None
        if opening.attached_unsized or not text or not _reads_long(policy, opening):
            return Decision(LONG_DOC, 1.0, "gate")
    if text or (opening.attached_text and _private_classes(policy)):
        return None
    return Decision.fallback("there is no user text to classify")


def _private_classes(policy: Policy) -> list[str]:
    """The model's classes that have an `only` row. No gate may hide a text from the model then."""
    return [label for label in policy.classes if policy.confines(label)] if policy.strict else []


def _reads_long(policy: Policy, opening: Opening) -> bool:
    """A log that is pasted into a coding agent must not take the work off its target."""
    return policy.reads_long or (policy.reads_latest and opening.client == "agent")


def is_past_gate(policy: Policy, opening: Opening) -> bool:
    size = len(opening.text or "") + opening.attached_chars
    return policy.gate_chars is not None and (opening.attached_unsized or size >= policy.gate_chars)


def classify_job(policy: Policy, opening: Opening) -> Job:
    """What the model is asked. Past the gate, it may also answer `long_doc`."""
    text, question = excerpt(opening.text or ""), policy.question
    past_gate = is_past_gate(policy, opening)
    if opening.attached_text and (past_gate or _private_classes(policy)):
        text = excerpt(f"{text}\n\n{opening.attached_text}".lstrip())
    if past_gate and question and LONG_DOC not in question.labels:
        question = _with_option(question, LONG_DOC, DOCUMENT_JOB)
    return Job(
        0,
        "classify",
        text,
        [question] if question else [],
        past_gate=past_gate,
        client=opening.client,
        turns=list(map(excerpt, opening.turns)),
    )


def settle(policy: Policy, opening: Opening, decision: Decision) -> Decision:
    """A model's decision, corrected for what the model was not told."""
    if opening.has_history and decision.difficulty is not None:
        difficulty = max(decision.difficulty, DIFFICULTY_WITH_HISTORY)
        decision = msgspec.structs.replace(decision, difficulty=difficulty)
    if not (decision.probabilities and _private_classes(policy) and is_past_gate(policy, opening)):
        return decision
    # A private document is private, however surely it is also a document.
    own = {label: decision.probabilities[label] for label in policy.classes}
    if policy.confines(best := max(own, key=own.__getitem__)):
        return msgspec.structs.replace(decision, label=best)
    return decision if _reads_long(policy, opening) else Decision(LONG_DOC, 1.0, "gate")


def _with_option(question: Question, label: str, description: str) -> Question:
    labels, descriptions = [*question.labels, label], [*question.descriptions, description]
    return msgspec.structs.replace(question, labels=labels, descriptions=descriptions, order=None)


def excerpt(text: str) -> str:
    """The head and tail of a long text, where a request says what it wants."""
    if len(text) <= 2 * EXCERPT_CHARS:
        return text
    return f"{text[:EXCERPT_CHARS]}\n{text[-EXCERPT_CHARS:]}"
