"""Describes this machine and the chosen model, for `turnout doctor`. It downloads nothing."""

import json
import math
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import psutil

from .... import __version__
from ....config.devices import DEVICES, DeviceKind, Driver
from ...core.service import Service
from ...errors import SetupError
from ...models import hub
from ...models.names import DEFAULT_ENCODER, Model
from ...scoring.kernels import forced_kernels, has_extension, why_numpy
from ...settings import Settings
from ...system.hardware import usable_cores

LISTING_S = 30
PROCESS_MB = 105  # a scorer's interpreter, mapped tokenizer and buffers, and the supervisor
PARSED_TOKENIZER_MB = 65
RESIDENT_TABLE_BYTES = 12 << 20

Line = tuple[str, str]
"""A subject, and what was found."""


def describe_machine() -> Iterator[Line]:
    yield "turnout", f"{__version__} on Python {platform.python_version()}, {platform.machine()}"
    yield "cores", f"{usable_cores()} usable"
    yield "kernels", _kernels()
    for device in DEVICES.values():
        if device.driver:
            yield device.name, _presence(device, device.driver)
            yield from (("adapter", adapter) for adapter in _adapters(device, device.driver))
    missing = 'not installed; `serve` needs the "http" extra'
    yield "http", "installed" if find_spec("aiohttp") else missing
    yield from (("download", _download(name)) for name in hub.pins())


def describe_model(model: Model, settings: Settings) -> Iterator[Line]:
    yield "model", f"{model.name} ({model.family}) at {model.folder}"
    encoder = model.encoder(download=False)
    yield "tokens", _token_limit(model, settings)
    with suppress(OSError, ValueError, KeyError, TypeError, MemoryError, OverflowError):
        yield "memory", f"about {_megabytes(model, encoder, settings):,.0f} MB with one CPU scorer"


async def try_scorers(service: Service, model: Model) -> list[Line]:
    """Starts the scorers, and says how each fared."""
    if model.manifest and model.encoder(download=False) is None:
        return [("scorers", "not tried: the first run, or `turnout fetch`, downloads the encoder")]
    await service.start()
    try:
        lines = []
        for scorer in service.supervisor.status():
            runs_on = ", ".join(filter(None, (scorer["kernels"], scorer["precision"])))
            detail = scorer.get("reason") or runs_on
            with suppress(psutil.Error):
                if scorer["pid"]:
                    resident = psutil.Process(scorer["pid"]).memory_info().rss
                    detail += f", {resident / 1e6:,.0f} MB resident"
            lines.append(("scorer", f"{scorer['device']}: {scorer['state']} ({detail})"))
        return [*lines, ("ready in", f"{service.load_ms:.0f} ms")]
    finally:
        await service.close()


def _kernels() -> str:
    if not has_extension():
        return why_numpy()
    forced = forced_kernels()
    return "the C extension is built" + (f"; TURNOUT_KERNELS forces {forced}" if forced else "")


def _presence(device: DeviceKind, driver: Driver) -> str:
    software = f"{driver.title} is installed"
    if not find_spec(driver.module):
        software = f"no {driver.title} ({driver.extra})"
    if not device.counter:
        return software
    return f"{resolve_name(device.counter)() or 'no'} {device.hardware} found; {software}"


def _adapters(device: DeviceKind, driver: Driver) -> list[str]:
    if not (driver.lister and find_spec(driver.module)):
        return []
    command = [sys.executable, "-P", "-m", driver.lister]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=LISTING_S)
    except subprocess.TimeoutExpired:
        return [f"unknown: {driver.title} listed none in {LISTING_S} s"]
    if listed.returncode:
        last_words = listed.stderr.strip().rpartition("\n")[2]
        return [f"unknown: {driver.title} failed with status {listed.returncode}. {last_words}"]
    lines = listed.stdout.splitlines()
    return [f"{device.name}:{number} is {line}" for number, line in enumerate(lines)] or [
        f"none for {device.name}: the GPU's driver may be missing"
    ]


def _download(name: str) -> str:
    shown = "default" if name == DEFAULT_ENCODER else name
    try:
        return f"{shown}: " + (
            "verified" if hub.cached(name) else f"absent (`turnout fetch {shown}`)"
        )
    except SetupError as error:
        return f"{shown}: {error}"


def _token_limit(model: Model, settings: Settings) -> str:
    family = model.traits
    try:
        fields = json.loads((model.folder / family.marker).read_bytes()) if family.marker else {}
        return family.budget.format_map({**family.defaults, **fields, "settings": settings})
    except (OSError, ValueError, TypeError, KeyError):
        return f"unknown: {family.marker} cannot be read"


def _megabytes(model: Model, encoder: Path | None, settings: Settings) -> float:
    """Estimates it. Matrices are all in memory, but only the start of an embedding table is."""
    with ((encoder or model.folder) / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 100 << 20)))
    layers = model.manifest.layers if model.manifest else math.inf
    int8 = settings.precision == "int8" or (
        settings.precision == "auto" and model.manifest is not None and model.manifest.int8
    )
    total = 0
    for name, entry in header.items():
        if name.startswith(("__", *model.traits.unused)):
            continue
        size = entry["data_offsets"][1] - entry["data_offsets"][0]
        if "rel_embeddings" in name:  # projected twice for each layer
            total += 8 * math.prod(entry["shape"]) * sum("query_proj.weight" in n for n in header)
        elif "embeddings" in name:
            total += min(size, RESIDENT_TABLE_BYTES)
        elif not name.startswith("layers.") or int(name.split(".")[1]) < layers:
            total += math.prod(entry["shape"]) if int8 else size
    return round(total / 1e6 + PROCESS_MB + (0 if model.manifest else PARSED_TOKENIZER_MB), -1)
