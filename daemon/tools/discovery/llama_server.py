"""llama.cpp's server, with one model or as a router over several."""

from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from .listing import ListEntry
from .model import Apis, ServedModel
from .probe import Probe, ProbeReply


class _Slot(Struct):
    n_ctx: int = 0


class _Modalities(Struct, frozen=True):
    vision: bool | None = None


class _TemplateCaps(Struct, frozen=True):
    supports_tools: bool | None = None


class _Props(Struct):
    default_generation_settings: _Slot
    modalities: _Modalities = _Modalities()
    chat_template_caps: _TemplateCaps = _TemplateCaps()


async def has_props(probe: Probe) -> bool:
    return (await probe.ask("/props")).read(_Props) is not None


async def models(probe: Probe, entries: list[ListEntry]) -> list[ServedModel]:
    text_apis = await probe.text_apis()
    return [await _model(probe, entry, text_apis) for entry in entries]


def with_props(model: ServedModel, reply: ProbeReply) -> ServedModel:
    """Adds what a reply from `/props` says."""
    if (props := reply.read(_Props)) is None:
        return model
    return replace(
        model,
        context=props.default_generation_settings.n_ctx or model.context,
        tools=props.chat_template_caps.supports_tools,
        images=props.modalities.vision,
        reserves_output=False,
    )


async def _model(probe: Probe, entry: ListEntry, text_apis: Apis) -> ServedModel:
    if entry.status:  # a router's model, which must not be loaded just to describe it
        reply = await probe.ask("/props", model=entry.id, autoload="false")
        model = _from_arguments(entry, entry.status.args, text_apis)
    else:
        reply = await probe.ask("/props")
        # These routes are usually enabled for a model that does nothing else, but not always.
        apis = await probe.apis_among(("embeddings", "rerank"))
        if not apis or (entry.apis(text_apis) == text_apis and await probe.chats(entry.id)):
            apis = text_apis + apis + await probe.apis_among(("infill",))
        model = entry.model(apis)
    if reply.status == 401:  # its list of models needs no key, so this is the first refusal
        raise reply.failure()
    return replace(with_props(model, reply), reserves_output=False)


def _from_arguments(entry: ListEntry, arguments: list[str], text_apis: Apis) -> ServedModel:
    apis = entry.apis(text_apis)
    if {"--rerank", "--reranking"}.intersection(arguments):
        apis = ("rerank",)
    elif {"--embedding", "--embeddings"}.intersection(arguments):
        apis = ("embeddings",)
    numbers = {flag: int(value) for flag, value in pairwise(arguments) if value.isdecimal()}
    slots = 1 if "--kv-unified" in arguments else numbers.get("--parallel") or 1
    return replace(entry.model(apis), context=numbers.get("--ctx-size", 0) // slots or None)
