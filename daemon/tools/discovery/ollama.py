"""Ollama. It drops whatever passes its context without a word, and tells it only once loaded."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ....router.policy.target import Api
from ...system.logs import log
from .offer import Offer, parameters_in
from .probe import Probe, Unusable

LOAD_S = 120.0
MOST_LOADS = 3
USUAL_CONTEXT = 4096
NUM_CTX = re.compile(r"^num_ctx\s+(\d{1,12})\s*$", re.MULTILINE)


class _CannotLoad(Exception):
    pass


class _Details(Struct):
    parameter_size: str | None = None


class _Model(Struct):
    name: str
    size: int = 0
    details: _Details = field(default_factory=_Details)
    remote_host: str | None = None
    context_length: int | None = None


class _Models(Struct):
    models: list[_Model]


class _Shown(Struct):
    parameters: str = ""
    template: str = ""
    model_info: dict[str, Any] | None = None
    capabilities: list[str] | None = None


class _Version(Struct):
    version: str


async def recognise(probe: Probe) -> bool:
    return (await probe.ask("/api/version")).read(_Version) is not None


async def offers(probe: Probe, wanted: Callable[[Offer], bool]) -> list[Offer]:
    models = (await probe.ask("/api/tags")).expect(_Models).models
    apis: tuple[Api, ...] = ("chat", "completions", *await probe.spoken(("responses", "messages")))
    settled, by_default = [], []
    for model in sorted(models, key=lambda model: model.size):
        offer = Offer(model=model.name, aliases=(model.name.removesuffix(":latest"),), apis=())
        if not wanted(offer):
            settled.append(offer)
            continue
        answer = await probe.ask("/api/show", {"model": model.name})
        if (shown := answer.read(_Shown)) is None:
            settled.append(replace(offer, note=answer.complaint()))
            continue
        offer = _described(offer, model, shown, apis)
        if own := NUM_CTX.search(shown.parameters):
            settled.append(_capped(offer, int(own[1])))
        elif offer.relayed or "chat" not in offer.apis:
            settled.append(offer)
        else:
            by_default.append(offer)
    return settled + await _with_default_context(probe, by_default)


def _described(offer: Offer, model: _Model, shown: _Shown, apis: tuple[Api, ...]) -> Offer:
    """Its context is, so far, the one that it was trained for."""
    info, can = shown.model_info or {}, shown.capabilities
    trained = info.get(f"{info.get('general.architecture')}.context_length")
    if can is None or "completion" in can:
        apis = (*apis, "ollama")
    else:
        apis = ("embeddings", "ollama") if "embedding" in can else ()
    return replace(
        offer,
        apis=apis,
        context=trained if isinstance(trained, int) and trained > 0 else None,
        tools=".Tools" in shown.template if can is None else "tools" in can,
        images=None if can is None else "vision" in can,
        parameters=parameters_in(model.details.parameter_size, model.name),
        reserves_output=False,
        relayed=bool(model.remote_host),
    )


def _capped(offer: Offer, context: int) -> Offer:
    return replace(offer, context=min(context, offer.context or context) or None)


async def _with_default_context(probe: Probe, smallest_first: list[Offer]) -> list[Offer]:
    """The server has one default, which it lowers for a model that was trained for less.

    So one model is loaded to learn it, and another only if the first was too short to show it.
    """
    found, loads = [], 0
    at_least, default = 0, None
    for offer in smallest_first:
        if default is None and loads < MOST_LOADS and (offer.context or at_least + 1) > at_least:
            loads += 1
            try:
                served = await _served_context(probe, offer.model)
            except _CannotLoad as error:
                found.append(replace(offer, apis=(), note=f"Ollama could not load it: {error}"))
                continue
            if served is None:
                loads = MOST_LOADS
            elif served == offer.context:
                at_least = served
            else:
                default = served
        found.append(offer)
    running = {model.name: model.context_length for model in await _all_running(probe)}
    return [
        await _confirmed(probe, _served(offer, at_least, default), running.get(offer.model))
        if offer.apis
        else offer
        for offer in found
    ]


async def _confirmed(probe: Probe, offer: Offer, running_with: int | None) -> Offer:
    """A model that is running with another context may be an exception, so it is asked too."""
    if running_with and running_with != offer.context:
        with suppress(_CannotLoad):
            if (own := await _served_context(probe, offer.model)) and own != offer.context:
                return replace(offer, context=own, assumed=False, note=None)
    return offer


def _served(offer: Offer, at_least: int, default: int | None) -> Offer:
    if offer.context and offer.context <= (default or at_least):
        return offer
    if default is None:
        note = "Ollama did not say what context it serves, so the least likely one is assumed"
        return replace(_capped(offer, max(at_least, USUAL_CONTEXT)), assumed=True, note=note)
    note = f"Ollama serves only {default:,} tokens of context; OLLAMA_CONTEXT_LENGTH raises that"
    return replace(offer, context=default, note=note if offer.context else None)


async def _served_context(probe: Probe, model: str) -> int | None:
    """Even a running model is asked for afresh: a client may have chosen its present context."""
    was_running = await _running(probe, model)
    log.info("asking Ollama to load %s, to learn the context that it serves", model)
    load = {"model": model, "stream": False}
    try:
        answer = await probe.ask("/api/generate", load, within_s=LOAD_S)
    except Unusable:  # it may only be busy
        return None
    if answer.status == 500:
        raise _CannotLoad(answer.error)
    running = await _running(probe, model)
    if running and not was_running:
        await probe.ask("/api/generate", load | {"keep_alive": 0})
    return running.context_length or None if running else None


async def _running(probe: Probe, name: str) -> _Model | None:
    return next((model for model in await _all_running(probe) if model.name == name), None)


async def _all_running(probe: Probe) -> list[_Model]:
    return ((await probe.ask("/api/ps")).read(_Models) or _Models([])).models
