"""llama.cpp's server, with one model or as a router over several."""

from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from ....router.policy.target import Api
from .listing import Listed, apis_by_name
from .offer import Offer
from .probe import Probe, Unusable


class _Slot(Struct):
    n_ctx: int = 0


class _Modalities(Struct, frozen=True):
    vision: bool | None = None


class _Abilities(Struct, frozen=True):
    supports_tools: bool | None = None


class _Props(Struct):
    default_generation_settings: _Slot
    modalities: _Modalities = _Modalities()
    chat_template_caps: _Abilities = _Abilities()


async def recognise(probe: Probe, listing: list[Listed]) -> bool:
    if any(listed.owned_by == "llamacpp" for listed in listing):
        return True
    return (await probe.ask("/props")).read(_Props) is not None


async def offers(probe: Probe, listing: list[Listed]) -> list[Offer]:
    text_apis: tuple[Api, ...] = ("chat", "completions")
    text_apis += await probe.spoken(("responses", "messages"))
    return [await _offer(probe, listed, text_apis) for listed in listing]


async def _offer(probe: Probe, listed: Listed, text_apis: tuple[Api, ...]) -> Offer:
    if listed.status:  # a router's model, which is not to be loaded just to be asked
        answer = await probe.ask("/props", model=listed.id, autoload="false")
        offer = _from_arguments(listed, listed.status.args, text_apis)
    else:
        answer = await probe.ask("/props")
        # These are mostly switched on for a model that does nothing else, but not always.
        apis = await probe.spoken(("embeddings", "rerank"))
        named_as_chat = apis_by_name(listed.id, text_apis) == text_apis
        if not apis or (named_as_chat and await probe.chats(listed.id)):
            apis = text_apis + apis + await probe.spoken(("infill",))
        offer = listed.offer(apis)
    if answer.status == 401:  # the list of models needs no key
        raise Unusable(answer.complaint())
    if props := answer.read(_Props):
        offer = replace(
            offer,
            context=props.default_generation_settings.n_ctx or offer.context,
            tools=props.chat_template_caps.supports_tools,
            images=props.modalities.vision,
        )
    return replace(offer, reserves_output=False)


def _from_arguments(listed: Listed, arguments: list[str], text_apis: tuple[Api, ...]) -> Offer:
    apis = apis_by_name(listed.id, text_apis)
    if {"--rerank", "--reranking"}.intersection(arguments):
        apis = ("rerank",)
    elif {"--embedding", "--embeddings"}.intersection(arguments):
        apis = ("embeddings",)
    numbers = {flag: int(value) for flag, value in pairwise(arguments) if value.isdecimal()}
    slots = 1 if "--kv-unified" in arguments else numbers.get("--parallel") or 1
    return replace(listed.offer(apis), context=numbers.get("--ctx-size", 0) // slots or None)
