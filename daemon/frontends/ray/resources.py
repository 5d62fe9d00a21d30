"""What a replica runs on whichever node it is given, and what it asks Ray for."""

import os
from dataclasses import replace

from ....config.devices import CPU, device_of
from ...errors import SetupError
from ...models.names import NAMES
from ...scoring.specs import scorer_names
from ...settings import Settings


def portable(settings: Settings) -> Settings:
    """The settings, with nothing left to this machine's hardware or working folder."""
    named = [CPU.name if name == "auto" else name for name in settings.scorers or ()]
    return replace(
        settings,
        scorers=named or list(settings.scorer_command or [CPU.name]),
        threads=settings.threads or 1,
        model=os.path.abspath(settings.model) if _is_path(settings.model) else settings.model,
        presets=settings.presets and os.path.abspath(os.path.expanduser(settings.presets)),
        log_decisions=settings.log_decisions and os.path.abspath(settings.log_decisions),
    )


def resources(settings: Settings) -> dict[str, int]:
    """Ray's options for an actor that runs these scorers. Those on a GPU share one."""
    cpus = gpus = 0
    for name in scorer_names(settings):
        device = device_of(name)
        if device and name != device.name:
            raise SetupError(f"--scorers {name}: Ray chooses the GPU, so say {device.name}")
        if device and device.counter:
            gpus = 1
        else:
            cpus += settings.threads or 1
    return {"num_cpus": max(1, cpus), "num_gpus": gpus}


def _is_path(model: str) -> bool:
    return model not in NAMES and os.path.exists(model)
