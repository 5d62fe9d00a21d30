"""LM Studio, by its own list of models: `/api/v1` since 0.4, and `/api/v0` before."""

from msgspec import Struct
from msgspec.structs import replace

from ....router.policy.target import Api
from .offer import Offer, parameters_in
from .probe import Probe

USUAL_CONTEXT = 4096


class _Config(Struct):
    context_length: int


class _Instance(Struct):
    id: str
    config: _Config


class _Capabilities(Struct):
    vision: bool | None = None
    trained_for_tool_use: bool | None = None


class ListedModel(Struct):
    key: str
    type: str
    max_context_length: int | None = None
    loaded_instances: list[_Instance] = []
    params_string: str | None = None
    capabilities: _Capabilities | None = None


class _Models(Struct):
    models: list[ListedModel]


class _OldModel(Struct):
    id: str
    type: str
    max_context_length: int | None = None
    loaded_context_length: int | None = None
    capabilities: list[str] = []

    def as_new(self, tells_tools: bool) -> ListedModel:
        tools = "tool_use" in self.capabilities if tells_tools else None
        loaded = self.loaded_context_length
        return ListedModel(
            self.id,
            self.type,
            self.max_context_length,
            [_Instance(self.id, _Config(loaded))] if loaded else [],
            capabilities=_Capabilities(self.type == "vlm", tools),
        )


class _OldModels(Struct):
    data: list[_OldModel]


async def models(probe: Probe) -> list[ListedModel] | None:
    """None if the server is not LM Studio."""
    if new := (await probe.ask("/api/v1/models")).read(_Models):
        return new.models
    old = (await probe.ask("/api/v0/models")).read(_OldModels)
    if not (old and any(model.max_context_length for model in old.data)):
        return None
    tells_tools = any(model.capabilities for model in old.data)  # early versions never do
    return [model.as_new(tells_tools) for model in old.data]


async def offers(probe: Probe, models: list[ListedModel]) -> list[Offer]:
    apis: tuple[Api, ...] = ("chat", "completions", *await probe.spoken(("responses", "messages")))
    return [_offer(model, apis) for model in models]


def _offer(model: ListedModel, text_apis: tuple[Api, ...]) -> Offer:
    can, embeds = model.capabilities or _Capabilities(), model.type.startswith("embedding")
    offer = Offer(
        model=model.key,
        apis=("embeddings",) if embeds else text_apis,
        context=model.max_context_length,
        tools=can.trained_for_tool_use,
        images=can.vision,
        parameters=parameters_in(model.params_string, model.key),
        reserves_output=False,
    )
    for instance in model.loaded_instances:
        context = instance.config.context_length
        return replace(offer, model=instance.id, aliases=(model.key,), context=context)
    if embeds or 0 < (model.max_context_length or 0) <= USUAL_CONTEXT:
        return offer
    note = f"LM Studio tells the context only of a loaded model, so {USUAL_CONTEXT:,} is assumed"
    return replace(offer, context=USUAL_CONTEXT, assumed=True, note=note)
