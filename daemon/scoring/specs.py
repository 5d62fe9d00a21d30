"""Turns the settings into the list of scorer processes to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name

import msgspec

from ...config.devices import DEVICES, DeviceKind, device_of
from ...router.policy.syntax import suggest
from ...router.wire import Assignment
from ..errors import SetupError
from ..models.names import Model
from ..settings import Settings
from ..system.hardware import usable_cores
from ..system.process import Process, Runner
from ..system.spawning import SCORER
from .in_process import InProcessScorer

SMALL_MODEL_THREADS = 8


@dataclass(frozen=True)
class ScorerSpec:
    device: str
    rank: int
    """Work goes to the lowest rank that is ready. Scorers of one kind have one rank."""
    command: Sequence[str]
    runner: Runner = Process


def scorer_names(settings: Settings) -> list[str]:
    commands = settings.scorer_command or {}
    listed = settings.scorers or list(commands) or ["auto"]
    names = [name for name in commands if name not in listed]
    for name in listed:
        if name in commands or device_of(name):
            names.append(name)
        elif name == "auto":
            names += _automatic(settings)
        else:
            numbered = [f"{device.name}:0" for device in DEVICES.values() if device.counter]
            hint = suggest(name, ["auto", *sorted([*DEVICES, *numbered]), *commands])
            raise SetupError(f'--scorers: there is no scorer "{name}"; {hint}')
    return names


def _automatic(settings: Settings) -> list[str]:
    names: list[str] = []
    for device in DEVICES.values():
        if not device.on_trial:
            names += _present(device, settings)
        elif not names:
            names += _present(device, settings)[:1]
    return names


def _present(device: DeviceKind, settings: Settings) -> list[str]:
    """The scorers that `auto` could run on one kind of device."""
    if not device.automatic or settings.precision in device.lacks:
        return []
    if device.driver and not find_spec(device.driver.module):
        return []
    if device.counter:
        return [f"{device.name}:{index}" for index in range(resolve_name(device.counter)())]
    return [device.name]


def scorer_specs(settings: Settings, model: Model) -> list[ScorerSpec]:
    """May download the model's encoder, unless every scorer is another program."""
    names, commands = scorer_names(settings), settings.scorer_command or {}
    kinds = list(dict.fromkeys(name.partition(":")[0] for name in names))
    encoder = model.encoder() if set(names) - set(commands) else None
    sharing = sum(device.shares_cores for device in map(device_of, names) if device)
    threads = max(1, usable_cores() // max(1, sharing))
    if model.traits.small:
        threads = min(threads, SMALL_MODEL_THREADS)

    def built_in(device: str) -> tuple[list[str], Runner]:
        row = device_of(device)
        assignment = Assignment(
            device=device,
            family=model.family,
            folder=str(model.folder),
            encoder=str(encoder) if encoder else None,
            precision=settings.precision,
            threads=settings.threads or threads,
            allow_truncation=settings.allow_truncation,
            max_tokens=settings.max_tokens,
            on_trial=bool(row and row.on_trial) and device not in (settings.scorers or ()),
        )
        runner = InProcessScorer if settings.in_process and row and row.hosted else Process
        return [*SCORER, msgspec.json.encode(assignment).decode()], runner

    def spec(name: str) -> ScorerSpec:
        rank = kinds.index(name.partition(":")[0])
        return (
            ScorerSpec(name, rank, commands[name])
            if name in commands
            else ScorerSpec(name, rank, *built_in(name))
        )

    return sorted(map(spec, names), key=lambda spec: spec.rank)
