"""Reads OpenAI's `/v1/models`, with the fields that other servers add to it."""

import re
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert, structs

from ....router.apis import ApiName
from ....router.wire import Json
from ...system.logs import log
from .model import Apis, ServedModel, parameters_in
from .prices import ListedPrices
from .probe import Probe, ProbeReply

Tokens = Annotated[int, Meta(ge=0, lt=1 << 40)]

PATH = "/v1/models"
MOST_PAGES = 100
APIS_BY_NAME: dict[str, Apis] = {
    r"rerank": ("rerank",),
    r"embed|minilm|\b(?:bge|e5|gte)\b": ("embeddings",),
    r"\b(?:whisper|tts|transcribe)\b": ("audio",),
    r"\b(?:dall-e|gpt-image|imagen)\b": ("images",),
    r"\b(?:image|sora|veo|audio|realtime|moderation)\b": (),
    r"^(?:davinci-002|babbage-002|gpt-3\.5-turbo-instruct)": ("completions",),
}
RESPONSES_ONLY = re.compile(
    r"codex-|computer-use|(?:gpt-[\d.]+|o\d)(?:-\w+)?-(?:codex|pro|deep-research)\b"
)
"""OpenAI's names for models that refuse chat completions. Its list does not mark them."""
ROUTES: dict[ApiName, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/messages",
    "embeddings": "/embeddings",
}


class _Architecture(Struct):
    input_modalities: list[str] | None = None


class _Swapped(Struct, frozen=True):
    aliases: tuple[str, ...] = ()


class _Meta(Struct):
    n_ctx: Tokens | None = None
    n_params: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    llamaswap: _Swapped = _Swapped()


class _Status(Struct):
    args: list[str] = []


class _Provider(Struct):
    max_completion_tokens: Tokens | None = None


class ListEntry(Struct):
    id: Annotated[str, Meta(min_length=1)]
    owned_by: str | None = None
    root: str | None = None
    aliases: list[str] = []
    max_model_len: Tokens | None = None
    context_length: Tokens | None = None
    context_window: Tokens | None = None
    max_context_length: Tokens | None = None
    max_input_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    top_provider: _Provider | None = None
    supported_parameters: list[str] | None = None
    supported_endpoints: list[str] = []
    input_modalities: list[str] | None = None
    architecture: _Architecture | None = None
    pricing: ListedPrices | None = None
    meta: _Meta | None = None
    status: _Status | None = None

    def model(self, apis: Apis) -> ServedModel:
        meta, accepted = self.meta or _Meta(), self.supported_parameters
        inputs = (self.architecture or self).input_modalities
        contexts = (
            *(meta.n_ctx, self.max_model_len, self.max_input_tokens),
            *(self.context_length, self.context_window, self.max_context_length),
        )
        # Beside `max_input_tokens`, as in Anthropic's list, `max_tokens` is the limit on output.
        max_output = self.max_input_tokens and self.max_tokens
        price = self.pricing.per_million() if self.pricing else None
        return ServedModel(
            name=self.id,
            apis=apis,
            aliases=(*self.aliases, *meta.llamaswap.aliases),
            context=next(filter(None, contexts), None),
            max_output=(self.top_provider or _Provider(max_output)).max_completion_tokens or None,
            tools=None if accepted is None else "tools" in accepted,
            images=None if inputs is None else "image" in inputs,
            parameters=meta.n_params or parameters_in(self.root, self.id),
            price=price,
            price_source="from the server's list" if price else None,
        )

    def apis(self, server_apis: Apis) -> Apis:
        """The model's APIs, from its listed routes or else from its name."""
        routes = {route.removeprefix("/v1") for route in self.supported_endpoints}
        if listed := tuple(api for api, route in ROUTES.items() if route in routes):
            return listed
        if "responses" in server_apis and RESPONSES_ONLY.match(self.id):
            return ("responses",)
        named = (apis for words, apis in APIS_BY_NAME.items() if re.search(words, self.id.lower()))
        return next(named, server_apis)


class _Page(Struct):
    data: list[Json]
    has_more: bool | None = None
    last_id: str | None = None


async def read_list(probe: Probe, first: ProbeReply) -> list[ListEntry] | None:
    """Every page of the list that `first` begins, or None if it is not a list of models."""
    if (page := _page(first)) is None:
        return None
    entries = _entries(page)
    for cursor in ("after_id", "after"):  # Anthropic's name for it, then OpenAI's
        for _ in range(MOST_PAGES):
            if not (page.has_more and entries):
                return [*entries.values()]
            last = page.last_id or next(reversed(entries))
            following = _page(await probe.ask(PATH, None, within_s=10, **{cursor: last}))
            if not following or (more := _entries(following)).keys() <= entries.keys():
                break
            page, entries = following, entries | more
    log.warning("only the first %d models in a server's list could be read", len(entries))
    return [*entries.values()]


def _page(reply: ProbeReply) -> _Page | None:
    bare = reply.read(list[Json])  # as Together sends it
    return reply.read(_Page) if bare is None else _Page(bare)


def _entries(page: _Page) -> dict[str, ListEntry]:
    known = map(_known_fields, page.data)
    return {fields["id"]: ListEntry(**fields) for fields in known if "id" in fields}


def _known_fields(entry: Json) -> Json:
    """Servers give one name different meanings, so a field of another type is skipped."""
    known = {}
    for field in structs.fields(ListEntry):
        with suppress(KeyError, ValidationError):
            known[field.name] = convert(entry[field.name], field.type, strict=False)
    return known


async def models(probe: Probe, entries: list[ListEntry]) -> list[ServedModel]:
    """For a server that offers nothing but its list."""
    # Chat is assumed, since a gateway that looks for the model first seems to have no routes.
    apis: Apis = ("chat", *await probe.apis_among(("completions", "responses", "messages")))
    return [entry.model(entry.apis(apis)) for entry in entries]
