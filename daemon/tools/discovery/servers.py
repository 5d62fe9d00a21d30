"""Asks several servers at once which program each is, and which models it serves."""

import asyncio
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ....router.policy.target import is_hosted, without_secrets
from ...targets.client import Client
from ...targets.failures import Failure
from . import azure, listing, llama_server, llama_swap, lm_studio, ollama, vllm
from .model import ServedModel
from .prices import with_bundled_price
from .probe import KeyRefused, Probe

NAMES_SHOWN = 8


class Location(NamedTuple):
    url: str
    api_key_env: str | None = None

    def __str__(self) -> str:
        return without_secrets(self.url)


class FoundServer(NamedTuple):
    location: Location
    program: str = ""
    models: tuple[ServedModel, ...] = ()
    problem: str | None = None
    """Why the server could not be read."""
    needs_key: bool = False

    def list_models(self) -> str:
        names = [model.name for model in self.models]
        more = f" and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
        return f"it has {', '.join(names[:NAMES_SHOWN]) or 'no models'}{more}"


Wanted = Callable[[Location, ServedModel], bool]
"""Selects models by their names. One that is not wanted is listed, but never loaded or tried."""


async def discover(locations: Iterable[Location], wanted: Wanted) -> list[FoundServer]:
    client = Client()
    try:
        servers = await asyncio.gather(*(_server(client, each, wanted) for each in locations))
    finally:
        await client.close()
    # Loading the prices blocks, so it must not run while another server's reply is being timed.
    return [_with_prices(server, wanted) for server in servers]


async def _server(client: Client, location: Location, wanted: Wanted) -> FoundServer:
    url, variable = location
    key = os.environ.get(variable, "").strip() if variable else None
    if variable and not (key and key.isprintable()):
        return FoundServer(location, problem=f"the variable {variable} holds no key")
    try:
        program, models = await _identify(Probe(client, url, key), url, partial(wanted, location))
    except Failure as failure:
        return FoundServer(location, problem=str(failure), needs_key=type(failure) is KeyRefused)
    if is_hosted(url) or azure.deployment_in(url):
        models = [replace(model, hosted=True) for model in models]
    return FoundServer(location, program, tuple(models))


def _with_prices(server: FoundServer, wanted: Wanted) -> FoundServer:
    url = server.location.url
    if not (is_hosted(url) or azure.deployment_in(url)):  # Ollama's cloud is not sold by the token
        return server
    models = [
        model
        if model.price or not wanted(server.location, model)
        else with_bundled_price(model, url)
        for model in server.models
    ]
    return server._replace(models=tuple(models))


async def _identify(
    probe: Probe, url: str, wanted: Callable[[ServedModel], bool]
) -> tuple[str, list[ServedModel]]:
    """Many servers copy another's routes, so the owner in a server's own list is believed first."""
    if deployment := azure.deployment_in(url):
        return "an Azure deployment", await azure.models(probe, url, deployment)
    reply = await probe.ask(listing.PATH)
    if reply.status in (401, 503):
        raise reply.failure()
    listed = await listing.read_list(probe, reply)
    entries = listed or []
    owners = {entry.owned_by for entry in entries}
    if "turnout" in owners:
        raise Failure("that is Turnout itself; name the LLM servers behind it")
    if "llama-swap" in owners:
        return "llama-swap", await llama_swap.models(probe, entries)
    if "vllm" in owners:
        return "vLLM", await vllm.models(probe, entries, wanted)
    if "llamacpp" in owners or await llama_server.has_props(probe):
        return "llama-server", await llama_server.models(probe, entries)
    if (models := await ollama.models(probe, wanted)) is not None:
        return "Ollama", models
    if (models := await lm_studio.models(probe)) is not None:
        return "LM Studio", models
    if listed is None:
        raise reply.failure()
    return "an OpenAI-style server", await listing.models(probe, entries)
