"""The keywords that a Router takes."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

PathLike = str | os.PathLike[str]


class RouterOptions(TypedDict, total=False):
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
