"""vLLM. Its list gives the context. Tools and images are tried, for one token of output each."""

from collections.abc import Callable

from msgspec.structs import replace

from ....router.wire import Json
from .listing import ListEntry
from .model import ServedModel
from .probe import Probe

TOOL = {"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}
BLACK_SQUARE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWj"
    "gHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)


async def models(
    probe: Probe, entries: list[ListEntry], wanted: Callable[[ServedModel], bool]
) -> list[ServedModel]:
    return [
        await _model(probe, entry) if wanted(untried := entry.model(())) else untried
        for entry in entries
    ]


async def _model(probe: Probe, entry: ListEntry) -> ServedModel:
    async def accepts(content: str | list[Json], **fields: object) -> bool | None:
        return {200: True, 400: False}.get(await probe.chat(entry.id, content, **fields))

    if not await probe.chats(entry.id):
        pooling = await probe.apis_among(("embeddings", "rerank"))
        return entry.model(pooling or entry.apis(("chat", "completions")))
    model = entry.model(await probe.text_apis())
    tools = await accepts("Hi", tools=[TOOL], tool_choice="auto")
    note = "vLLM takes tools only with --enable-auto-tool-choice and --tool-call-parser"
    return replace(
        model,
        tools=tools,
        images=await accepts([{"type": "image_url", "image_url": {"url": BLACK_SQUARE}}]),
        note=note if tools is False else None,
    )
