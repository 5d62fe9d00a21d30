"""OpenAI's `/v1/models`, with what servers add to it, and any server that has only that."""

import re
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert, structs

from ....router.policy.target import Api, Price
from ....router.wire import Json
from .offer import Offer, parameters_in
from .probe import Answer, Probe

Tokens = Annotated[int, Meta(ge=0, lt=1 << 40)]
PerToken = Annotated[float, Meta(ge=0, le=1)]

RERANKER = re.compile(r"rerank", re.IGNORECASE)
EMBEDDER = re.compile(r"embed|minilm|\b(?:bge|e5|gte)\b", re.IGNORECASE)
NOT_TEXT = re.compile(
    r"\b(?:whisper|tts|dall-e|image|imagen|sora|veo|audio|realtime|transcribe|moderation)\b",
    re.IGNORECASE,
)


class _Architecture(Struct):
    input_modalities: list[str] | None = None


class _Pricing(Struct):
    prompt: PerToken
    completion: PerToken

    def per_million(self) -> Price:
        return Price(round(self.prompt * 1e6, 6), round(self.completion * 1e6, 6))


class _Sizes(Struct):
    n_ctx: Tokens | None = None
    n_params: Annotated[float, Meta(ge=0, le=1e15)] | None = None


class _Status(Struct):
    args: list[str] = []


class Listed(Struct):
    id: Annotated[str, Meta(min_length=1)]
    owned_by: str | None = None
    root: str | None = None
    aliases: list[str] = []
    max_model_len: Tokens | None = None
    context_length: Tokens | None = None
    context_window: Tokens | None = None
    max_context_length: Tokens | None = None
    max_input_tokens: Tokens | None = None
    supported_parameters: list[str] | None = None
    architecture: _Architecture | None = None
    pricing: _Pricing | None = None
    meta: _Sizes | None = None
    status: _Status | None = None

    def offer(self, apis: tuple[Api, ...]) -> Offer:
        sizes, taken = self.meta or _Sizes(), self.supported_parameters
        inputs = self.architecture.input_modalities if self.architecture else None
        contexts = (
            *(sizes.n_ctx, self.max_model_len, self.max_input_tokens),
            *(self.context_length, self.context_window, self.max_context_length),
        )
        return Offer(
            model=self.id,
            apis=apis,
            aliases=tuple(self.aliases),
            context=next(filter(None, contexts), None),
            tools=None if taken is None else "tools" in taken,
            images=None if inputs is None else "image" in inputs,
            parameters=sizes.n_params or parameters_in(self.root, self.id),
            price=self.pricing.per_million() if self.pricing else None,
        )


class _Page(Struct):
    data: list[Json]


def read_listing(answer: Answer) -> list[Listed] | None:
    page = answer.read(_Page)
    entries = page.data if page else answer.read(list[Json])
    if entries is None:
        return None
    return [Listed(**known) for entry in entries if "id" in (known := _known_fields(entry))]


def _known_fields(entry: Json) -> Json:
    """Servers give the same names other meanings, so a field of another type is passed over."""
    known = {}
    for field in structs.fields(Listed):
        with suppress(KeyError, ValidationError):
            known[field.name] = convert(entry[field.name], field.type, strict=False)
    return known


def apis_by_name(model: str, text_apis: tuple[Api, ...]) -> tuple[Api, ...]:
    """For a server that does not say what a model is for."""
    if RERANKER.search(model):
        return ("rerank",)
    if EMBEDDER.search(model):
        return ("embeddings",)
    return () if NOT_TEXT.search(model) else text_apis


async def offers(probe: Probe, listing: list[Listed]) -> list[Offer]:
    # Chat is taken on trust: a gateway that looks for the model first seems to have no route.
    spoken: tuple[Api, ...] = (
        "chat",
        *await probe.spoken(("completions", "responses", "messages")),
    )
    return [listed.offer(apis_by_name(listed.id, spoken)) for listed in listing]
