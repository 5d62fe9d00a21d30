"""LM Studio, which has its own list of models: `/api/v1` since 0.4, and `/api/v0` before."""

from msgspec import Struct
from msgspec.structs import replace

from .model import Apis, ServedModel, parameters_in
from .probe import Probe

USUAL_CONTEXT = 4096


class _Config(Struct):
    context_length: int


class _Instance(Struct):
    id: str
    config: _Config


class _Capabilities(Struct):
    vision: bool | None = None


class _Entry(Struct):
    key: str
    type: str
    max_context_length: int | None = None
    loaded_instances: list[_Instance] = []
    params_string: str | None = None
    capabilities: _Capabilities | None = None


class _List(Struct):
    models: list[_Entry]


class _V0Entry(Struct):
    id: str
    type: str
    max_context_length: int | None = None
    loaded_context_length: int | None = None

    def as_v1(self) -> _Entry:
        context = self.loaded_context_length
        loaded = [_Instance(self.id, _Config(context))] if context else []
        can = _Capabilities(vision=self.type == "vlm")
        return _Entry(self.id, self.type, self.max_context_length, loaded, capabilities=can)


class _V0List(Struct):
    data: list[_V0Entry]


async def models(probe: Probe) -> list[ServedModel] | None:
    """None if the server is not LM Studio."""
    if v1 := (await probe.ask("/api/v1/models")).read(_List):
        entries = v1.models
    else:
        v0 = (await probe.ask("/api/v0/models")).read(_V0List)
        entries = [entry.as_v1() for entry in v0.data] if v0 else []
        if not any(entry.max_context_length for entry in entries):
            return None
    apis = await probe.text_apis()
    return [_model(entry, apis) for entry in entries]


def _model(entry: _Entry, text_apis: Apis) -> ServedModel:
    embeds = entry.type.startswith("embedding")
    model = ServedModel(
        name=entry.key,
        apis=("embeddings",) if embeds else text_apis,
        context=entry.max_context_length,
        # A model that is not `trained_for_tool_use` gets its tools through a default prompt.
        tools=None if embeds else True,
        images=entry.capabilities.vision if entry.capabilities else None,
        parameters=parameters_in(entry.params_string, entry.key),
        reserves_output=False,
    )
    for instance in entry.loaded_instances:
        context = instance.config.context_length
        return replace(model, name=instance.id, aliases=(entry.key,), context=context)
    if embeds or 0 < (entry.max_context_length or 0) <= USUAL_CONTEXT:
        return model
    note = f"LM Studio reports the context only of a loaded model, so {USUAL_CONTEXT:,} is assumed"
    return replace(model, context=USUAL_CONTEXT, context_is_assumed=True, note=note)
