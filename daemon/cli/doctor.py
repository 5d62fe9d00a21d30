"""`turnout doctor`. It downloads nothing, and exits 1 if the chosen set-up cannot start."""

import argparse
import json
import math
import platform
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import psutil
import uvloop

from ... import __version__
from ...config.devices import DEVICES, Device, Driver
from ...router.policy.compiled import Policy
from ..core.policy_source import policy_path
from ..core.service import Service
from ..errors import SetupError
from ..models import hub
from ..models.names import DEFAULT_ENCODER, Model, resolve
from ..scoring.kernels import forced_kernels, has_extension, why_numpy
from ..settings import Settings
from ..system.hardware import usable_cores
from ..system.logs import CONTROL_CHARACTERS
from .options import Parser, settings_from

LISTING_S = 30
PROCESS_MB = 105  # a scorer's interpreter, mapped tokenizer and buffers, and the supervisor
PARSED_TOKENIZER_MB = 65
RESIDENT_TABLE_BYTES = 12 << 20


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if a target is down or disagrees with its server",
    )
    parser.add_settings()


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args, log_decisions="")
    _show("turnout", f"{__version__} on Python {platform.python_version()}, {platform.machine()}")
    _show("cores", f"{usable_cores()} usable")
    _show("kernels", _kernels())
    for device in DEVICES.values():
        if device.driver:
            _show(device.name, _presence(device, device.driver))
            for adapter in _adapters(device, device.driver):
                _show("adapter", adapter)
    _show(
        "http",
        "installed" if find_spec("aiohttp") else 'not installed; `serve` needs the "http" extra',
    )
    for name in hub.pins():
        _show("download", _download(name))

    model = resolve(settings.model, download=False)
    _show("model", f"{model.name} ({model.family}) at {model.folder}")
    encoder = model.encoder(download=False)
    _show("tokens", _budget(model, settings))
    with suppress(OSError, ValueError, KeyError, TypeError, MemoryError, OverflowError):
        _show("memory", f"about {_megabytes(model, encoder, settings):,.0f} MB with one CPU scorer")
    service = Service(settings, model)
    targets = ", ".join(service.candidates(service.policy))
    _show("policy", f"{policy_path(settings.route_policy, model)}; targets {targets}")
    problems = _check_targets(service.policy)
    if model.manifest and encoder is None:
        _show("scorers", "not tried: the first run, or `turnout fetch`, downloads the encoder")
    else:
        uvloop.run(_try_scorers(service))
    return 1 if problems and args.strict else 0


def _show(name: str, value: str) -> None:
    print(f"{name:<10}{value.translate(CONTROL_CHARACTERS)}", flush=True)


def _check_targets(policy: Policy) -> int:
    """The number of problems."""
    if not any(target.url for target in policy.targets.values()):
        return 0
    if not find_spec("aiohttp"):
        _show("problem", 'the targets cannot be checked without the "http" extra')
        return 1
    from ..tools.discovery.checking import check

    checkups = uvloop.run(check(policy.targets))
    for name, state, problems in checkups:
        _show("target", f"{name}: {state}")
        for problem in problems:
            _show("problem", f"{name}: {problem}")
    return sum(len(checkup.problems) for checkup in checkups)


def _kernels() -> str:
    if not has_extension():
        return why_numpy()
    forced = forced_kernels()
    return "the C extension is built" + (f"; TURNOUT_KERNELS forces {forced}" if forced else "")


def _presence(device: Device, driver: Driver) -> str:
    software = f"{driver.title} is installed"
    if not find_spec(driver.module):
        software = f"no {driver.title} ({driver.extra})"
    if not device.counter:
        return software
    return f"{resolve_name(device.counter)() or 'no'} {device.hardware} found; {software}"


def _adapters(device: Device, driver: Driver) -> list[str]:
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


def _budget(model: Model, settings: Settings) -> str:
    family = model.traits
    try:
        fields = json.loads((model.folder / family.marker).read_bytes()) if family.marker else {}
        return family.budget.format_map({**family.defaults, **fields, "settings": settings})
    except (OSError, ValueError, TypeError, KeyError):
        return f"unknown: {family.marker} cannot be read"


def _megabytes(model: Model, encoder: Path | None, settings: Settings) -> float:
    """Matrices are held packed. Of a large embedding table only the start is."""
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


async def _try_scorers(service: Service) -> None:
    await service.start()
    try:
        for scorer in service.supervisor.status():
            detail = scorer.get("reason") or ", ".join(
                filter(None, (scorer["kernels"], scorer["precision"]))
            )
            with suppress(psutil.Error):
                if scorer["pid"]:
                    resident = psutil.Process(scorer["pid"]).memory_info().rss
                    detail += f", {resident / 1e6:,.0f} MB resident"
            _show("scorer", f"{scorer['device']}: {scorer['state']} ({detail})")
        _show("ready in", f"{service.load_ms:.0f} ms")
    finally:
        await service.close()
