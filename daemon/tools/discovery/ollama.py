"""Ollama. It silently cuts what exceeds a model's context, which it reports only once loaded."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, field
from msgspec.structs import replace

from ...system.logs import log
from ...targets.failures import Failure
from ...targets.ollama import USUAL_CONTEXT, Shown
from .model import Apis, ServedModel, parameters_in
from .probe import Probe

LOAD_S = 120.0
MOST_LOADS = 3


class _CannotLoad(Exception):
    pass


class _Details(Struct):
    parameter_size: str | None = None


class _Tag(Struct):
    name: str
    size: int = 0
    details: _Details = field(default_factory=_Details)
    remote_host: str | None = None
    context_length: int | None = None


class _Tags(Struct):
    models: list[_Tag]


class _Version(Struct):
    version: str


async def models(probe: Probe, wanted: Callable[[ServedModel], bool]) -> list[ServedModel] | None:
    """None if the server is not Ollama. Other programs have one of these two routes."""
    version = (await probe.ask("/api/version")).read(_Version)
    if not (tags := version and (await probe.ask("/api/tags")).read(_Tags)):
        return None
    apis = await probe.text_apis()
    settled, by_default = [], []
    for tag in sorted(tags.models, key=lambda tag: tag.size):
        model = ServedModel(name=tag.name, aliases=(tag.name.removesuffix(":latest"),), apis=())
        if not wanted(model):
            settled.append(model)
            continue
        reply = await probe.ask("/api/show", {"model": tag.name})
        if (shown := reply.read(Shown)) is None:
            settled.append(replace(model, note=str(reply.failure())))
            continue
        model = _described(model, tag, shown, apis)
        if shown.own_context:
            settled.append(_capped(model, shown.own_context))
        elif model.hosted or "chat" not in model.apis:
            settled.append(model)
        else:
            by_default.append(model)
    return settled + await _with_default_context(probe, by_default)


def _described(model: ServedModel, tag: _Tag, shown: Shown, apis: Apis) -> ServedModel:
    """Adds what `/api/show` says. The context there is the one that the model was trained for."""
    can = shown.capabilities
    if can is None or "completion" in can:
        apis = (*apis, "ollama")
    else:
        apis = ("embeddings", "ollama") if "embedding" in can else ()
    return replace(
        model,
        apis=apis,
        context=shown.trained_context,
        tools=".Tools" in shown.template if can is None else "tools" in can,
        images=None if can is None else "vision" in can,
        parameters=parameters_in(tag.details.parameter_size, tag.name),
        reserves_output=False,
        hosted=bool(tag.remote_host),
    )


def _capped(model: ServedModel, context: int) -> ServedModel:
    return replace(model, context=min(context, model.context or context) or None)


async def _with_default_context(
    probe: Probe, smallest_first: list[ServedModel]
) -> list[ServedModel]:
    """The server has one default, which it lowers for a model that was trained for less.

    So one model is loaded to learn it, and another only if the first was too short to show it.
    """
    found, loads = [], 0
    at_least, default = 0, None
    for model in smallest_first:
        if default is None and loads < MOST_LOADS and (model.context or at_least + 1) > at_least:
            loads += 1
            try:
                served = await _served_context(probe, model.name)
            except _CannotLoad as error:
                found.append(replace(model, apis=(), note=f"Ollama could not load it: {error}"))
                continue
            if served is None:
                loads = MOST_LOADS
            elif served == model.context:
                at_least = served
            else:
                default = served
        found.append(model)
    running = {tag.name: tag.context_length for tag in await _all_running(probe)}
    return [
        await _confirmed(probe, _served(model, at_least, default), running.get(model.name))
        if model.apis
        else model
        for model in found
    ]


async def _confirmed(probe: Probe, model: ServedModel, running_with: int | None) -> ServedModel:
    """A model that is running with another context may be an exception, so it is loaded again."""
    if running_with and running_with != model.context:
        with suppress(_CannotLoad):
            if (own := await _served_context(probe, model.name)) and own != model.context:
                return replace(model, context=own, context_is_assumed=False, note=None)
    return model


def _served(model: ServedModel, at_least: int, default: int | None) -> ServedModel:
    if model.context and model.context <= (default or at_least):
        return model
    if default is None:
        note = "Ollama did not report the context that it serves, so its usual one is assumed"
        return replace(
            _capped(model, max(at_least, USUAL_CONTEXT)), context_is_assumed=True, note=note
        )
    note = f"Ollama serves only {default:,} tokens of context; OLLAMA_CONTEXT_LENGTH raises that"
    return replace(model, context=default, note=note if model.context else None)


async def _served_context(probe: Probe, name: str) -> int | None:
    """Loads the model, even if it is running, since a client may have chosen its context."""
    was_running = await _running(probe, name)
    log.info("asking Ollama to load %s, to learn the context that it serves", name)
    load = {"model": name, "stream": False}
    try:
        reply = await probe.ask("/api/generate", load, within_s=LOAD_S)
    except Failure:  # it may only be busy
        return None
    if reply.status == 500:
        raise _CannotLoad(reply.error)
    running = await _running(probe, name)
    if running and not was_running:
        await probe.ask("/api/generate", load | {"keep_alive": 0})
    return running.context_length or None if running else None


async def _running(probe: Probe, name: str) -> _Tag | None:
    return next((tag for tag in await _all_running(probe) if tag.name == name), None)


async def _all_running(probe: Probe) -> list[_Tag]:
    return ((await probe.ask("/api/ps")).read(_Tags) or _Tags([])).models
