"""The keywords that a Router takes, and the dictionaries that it returns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The command line's common options. One that is left out is read from TURNOUT_<NAME>."""

    route_policy: PathLike | None
    devices: str | Sequence[str] | None
    scorers: str | Sequence[str] | None
    scorer_command: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
    in_process: bool | None
    precision: Literal["auto", "fp32", "fp32-split", "fp16", "bf16", "int8"] | None
    threads: int | None
    deadline_ms: float | None
    allow_truncation: bool | None
    max_tokens: int | None
    log_decisions: PathLike | None
    log_text: bool | None
    presets: PathLike | None


RouteReply = TypedDict(
    "RouteReply",
    {
        "class": str,
        "confidence": float,
        "device": str,
        "source": Literal["rule", "gate", "model", "cache", "fallback"],
        "decision_ms": float,
        "probabilities": NotRequired[dict[str, float]],
        "scores": NotRequired[dict[str, float]],
        "likeness": NotRequired[float],
        "like_no_class": NotRequired[Literal[True]],
        "scorer": NotRequired[str],
        "reason": NotRequired[str],
        "explain": NotRequired[dict[str, Any]],
    },
)


class DecideReply(TypedDict):
    model: str
    answers: dict[str, dict[str, Any]]
    usage: dict[str, int]
    scorer: str
    decision_ms: float
    note: NotRequired[str]


class ScorerReply(TypedDict):
    device: str
    pid: int | None
    state: str
    kernels: str | None
    precision: str | None
    restarts: int
    answered: int
    reason: NotRequired[str]


class StatusReply(TypedDict):
    status: Literal["ready", "degraded"]
    ready: bool
    protocol: int
    model: str
    load_ms: float
    scorers: list[ScorerReply]
    counts: dict[str, int]
    queue_depth: int
    cached: int
    unlogged: int


class ReloadReply(TypedDict):
    status: Literal["reloaded"]
