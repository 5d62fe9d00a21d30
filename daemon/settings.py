"""The options that every command shares, from flags or arguments, else from TURNOUT_<NAME>."""

import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from ..router.request import LONGEST_DEADLINE_MS, read_devices
from ..router.wire import RequestError
from .errors import SetupError

PRECISIONS = ("auto", "fp32", "fp32-split", "fp16", "bf16", "int8")
ROUTE_DEADLINE_MS = 10_000


def _names(value: Any) -> Sequence[str]:
    try:
        return read_devices(value)
    except RequestError:
        raise ValueError("names joined by commas") from None


def _commands(value: Any) -> dict[str, list[str]]:
    lines = value.splitlines() if isinstance(value, str) else value
    pairs = value.items() if isinstance(value, Mapping) else (x.partition("=")[::2] for x in lines)
    try:
        commands = {n.strip(): shlex.split(c) if isinstance(c, str) else list(c) for n, c in pairs}
    except ValueError:
        raise ValueError("NAME=COMMAND, with its quotes closed") from None
    if not all(name and command for name, command in commands.items()):
        raise ValueError("NAME=COMMAND")
    return commands


def _precision(value: Any) -> str:
    if str(value).lower() not in PRECISIONS:
        raise ValueError(f"one of {', '.join(PRECISIONS)}")
    return str(value).lower()


def number(kind: type[int] | type[float], low: float, high: float) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        try:
            parsed = kind(value)
        except (TypeError, ValueError):
            parsed = math.nan
        if not low <= parsed <= high:
            raise ValueError(f"a {'whole ' * (kind is int)}number from {low:,} to {high:,.0f}")
        return parsed

    return read


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("1 or 0")
    return word in ("1", "true", "yes", "on")


class Option(NamedTuple):
    """How a field is given as a flag, as a keyword or in the environment."""

    read: Callable[[Any], Any]
    """Converts a value, or raises ValueError with what was expected."""
    metavar: str | None
    """None for a switch."""
    help: str
    flags: Sequence[str] = ()
    """By default, the field's name with dashes."""
    variables: Sequence[str] | None = None
    """By default, TURNOUT_ and the first flag's name."""
    repeats: bool = False


def option(
    read: Callable[[Any], Any], metavar: str | None, about: str, default: Any = None, **more: Any
) -> Any:
    return field(default=default, metadata={"option": Option(read, metavar, about, **more)})


def options_of(cls: Any) -> dict[str, Option]:
    """The options of a dataclass by field name, with their flags and variables filled in."""
    options = {}
    for each in fields(cls):
        if found := each.metadata.get("option"):
            flags = found.flags or [f"--{each.name.replace('_', '-')}"]
            variable = f"TURNOUT_{flags[0][2:].replace('-', '_').upper()}"
            variables = [variable] if found.variables is None else found.variables
            options[each.name] = found._replace(flags=flags, variables=variables)
    return options


def read_options(cls: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The checked value of each option of `cls` that is given or is in the environment."""
    options, values = options_of(cls), {}
    if unknown := given.keys() - options.keys():
        raise TypeError(f"unknown option {', '.join(sorted(unknown))}")
    for name, each in options.items():
        from_environment = ((v, os.environ.get(v) or None) for v in each.variables or ())
        for source, value in [(each.flags[0], given.get(name)), *from_environment]:
            if value is not None:
                try:
                    values[name] = each.read(value)
                except (TypeError, ValueError) as error:
                    raise SetupError(f"{source}: expected {error}, not {value!r}") from None
                break
    return values


@dataclass(frozen=True)
class Settings:
    model: str = option(
        os.fspath,
        "NAME|DIR",
        "a model's name, folder or Hub id (default: the built-in one)",
        "default",
        flags=("--model", "--laya-model"),
    )
    route_policy: str | None = option(os.fspath, "FILE", "replaces the built-in policy")
    devices: Sequence[str] | None = option(
        _names, "A,B", "candidate targets (default: all that the policy names)"
    )
    scorers: Sequence[str] | None = option(
        _names,
        "A,B",
        "best first: auto, cpu, cuda[:N], webgpu[:N], npu or a command's name",
    )
    scorer_command: Mapping[str, list[str]] | None = option(
        _commands, "NAME=CMD", "a scorer that is another program; may be repeated", repeats=True
    )
    precision: str = option(_precision, "|".join(PRECISIONS), "the scorers' arithmetic", "auto")
    threads: int | None = option(
        number(int, 1, 1024), "N", "threads for each CPU scorer (default: the usable cores)"
    )
    deadline_ms: float | None = option(
        number(float, 0, LONGEST_DEADLINE_MS),
        "N",
        f"time allowed for an answer (default: {ROUTE_DEADLINE_MS} for a route, else none)",
    )
    allow_truncation: bool = option(
        switch, None, "cut typed questions to the token budget instead of refusing them", False
    )
    max_tokens: int = option(
        number(int, 16, 65_536), "N", "the longest sequence to run (default: 4096)", 4096
    )
    log_decisions: str | None = option(os.fspath, "FILE", "append each new decision to a file")
    log_text: bool = option(switch, None, "put the user's text in the decision log", False)
    in_process: bool = option(
        switch, None, "run CPU scorers as threads, so that their faults are this process's", False
    )
    presets: str | None = option(os.fspath, "FILE", "more named sets of typed questions")

    @classmethod
    def load(cls, **given: Any) -> "Settings":
        return cls(**read_options(cls, given))
