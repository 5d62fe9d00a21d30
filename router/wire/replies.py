"""What Turnout answers. These leave as JSON objects or dictionaries."""

import msgspec

from .errors import Json


class Answer(msgspec.Struct, omit_defaults=True, kw_only=True):
    def as_dict(self) -> Json:
        fields: Json = msgspec.to_builtins(self)
        return fields


class Explanation(Answer):
    text: str | None
    chars: int
    attached_chars: int | None
    left_out: dict[str, int]
    needs: Json
    targets: list[str]


class Routed(Answer, kw_only=True):
    label: str = msgspec.field(name="class")
    confidence: float
    probabilities: dict[str, float] | None = None
    scores: dict[str, float] | None = None
    difficulty: float | None = None
    likeness: float | None = None
    like_no_class: bool = False
    device: str
    source: str
    scorer: str | None = None
    reason: str | None = None
    decision_ms: float | None = None


class ScorerStatus(Answer):
    device: str
    pid: int | None
    state: str
    kernels: str | None
    precision: str | None
    restarts: int
    answered: int
    reason: str | None = None


class Greeting(Answer):
    status: str
    ready: bool
    protocol: int
    model: str
    load_ms: float
    scorers: list[ScorerStatus]


class Status(Greeting):
    counts: dict[str, int]
    queue_depth: int
    cached: int
    unlogged: int
    """Lines that could not be written to a log file."""


class ReplicaStatus(Answer):
    url: str
    state: str
    in_flight: int
    reason: str | None = None


class TargetStatus(Answer):
    name: str
    state: str
    in_flight: int
    """Requests that it holds, those queued for its start included."""
    queued: int
    requests: int
    failures: int
    first_byte_ms: float | None
    replicas: list[ReplicaStatus]
