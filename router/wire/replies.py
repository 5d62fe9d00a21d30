"""What Turnout answers, as JSON objects on the wire and as dictionaries in Python."""

from typing import Any, Literal, NotRequired, TypedDict

import msgspec


class Explanation(TypedDict):
    text: str | None
    chars: int
    attached_chars: int | None
    left_out: dict[str, int]
    needs: dict[str, Any]
    targets: list[str]


RouteReply = TypedDict(
    "RouteReply",
    {
        "class": str,
        "confidence": float,
        "probabilities": NotRequired[dict[str, float]],
        "scores": NotRequired[dict[str, float]],
        "difficulty": NotRequired[float],
        "likeness": NotRequired[float],
        "like_no_class": NotRequired[Literal[True]],
        "device": str,
        "source": Literal["rule", "gate", "model", "cache", "fallback"],
        "scorer": NotRequired[str],
        "reason": NotRequired[str],
        "decision_ms": float,
        "explain": NotRequired[Explanation],
    },
)


class DecideReply(TypedDict):
    model: str
    answers: dict[str, dict[str, Any]]
    usage: dict[str, int]
    scorer: str
    decision_ms: float
    note: NotRequired[str]


class ReloadReply(TypedDict):
    status: Literal["reloaded"]


class ScorerStatus(TypedDict):
    device: str
    pid: int | None
    state: str
    kernels: str | None
    precision: str | None
    restarts: int
    answered: int
    reason: NotRequired[str]


class Greeting(TypedDict):
    status: Literal["ready", "degraded"]
    ready: bool
    protocol: int
    model: str
    load_ms: float
    scorers: list[ScorerStatus]


class StatusReply(Greeting):
    counts: dict[str, int]
    queue_depth: int
    cached: int
    unlogged: int
    """Lines that could not be written to a log file."""


class ReplicaStatus(msgspec.Struct, omit_defaults=True):
    url: str
    state: str
    in_flight: int
    reason: str | None = None


class TargetStatus(msgspec.Struct):
    name: str
    state: str
    in_flight: int
    """Requests that it holds, those queued for its start included."""
    queued: int
    requests: int
    failures: int
    first_byte_ms: float | None
    replicas: list[ReplicaStatus]
