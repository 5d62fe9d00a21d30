"""llama-swap, which starts a server for each model on demand. It is never made to start one."""

from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from .listing import ListEntry
from .llama_server import with_props
from .model import ServedModel
from .probe import Probe

SWAPS = "llama-swap runs one model at a time unless they share a group, so each move is a reload"


class _Process(Struct):
    model: str
    state: str


class _Running(Struct):
    running: list[_Process]


async def models(probe: Probe, entries: list[ListEntry]) -> list[ServedModel]:
    processes = ((await probe.ask("/running")).read(_Running) or _Running([])).running
    ready = {process.model for process in processes if process.state == "ready"}
    found = []
    for entry in entries:
        model = entry.model(entry.apis(("chat", "completions")))
        if entry.id in ready and model.generates_text:  # asking any other would load it
            upstream = f"/upstream/{quote(entry.id)}"
            model = replace(model, apis=await probe.text_apis(upstream))
            model = with_props(model, await probe.ask(f"{upstream}/props"))
        found.append(replace(model, note=SWAPS if entries[1:] and model.generates_text else None))
    return found
