"""vLLM. Its list gives the context. Tools and images are tried, for one token of output each."""

from collections.abc import Callable

from msgspec.structs import replace

from ....router.wire import Json
from .listing import Listed, apis_by_name
from .offer import Offer
from .probe import Probe

TOOL = {"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}
BLACK_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWj"
    "gHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)


def recognise(listing: list[Listed]) -> bool:
    return any(listed.owned_by == "vllm" for listed in listing)


async def offers(
    probe: Probe, listing: list[Listed], wanted: Callable[[Offer], bool]
) -> list[Offer]:
    return [
        await _offer(probe, listed) if wanted(untried := listed.offer(())) else untried
        for listed in listing
    ]


async def _offer(probe: Probe, listed: Listed) -> Offer:
    async def takes(content: str | list[Json], **fields: object) -> bool | None:
        return {200: True, 400: False}.get(await probe.chat(listed.id, content, **fields))

    if not await probe.chats(listed.id):
        pooling = await probe.spoken(("embeddings", "rerank"))
        return listed.offer(pooling or apis_by_name(listed.id, ("chat", "completions")))
    offer = listed.offer(("chat", "completions", *await probe.spoken(("responses", "messages"))))
    tools = await takes("Hi", tools=[TOOL], tool_choice="auto")
    note = "vLLM takes tools only with --enable-auto-tool-choice and --tool-call-parser"
    return replace(
        offer,
        tools=tools,
        images=await takes([{"type": "image_url", "image_url": {"url": BLACK_SQUARE}}]),
        note=note if tools is False else None,
    )
