"""The APIs that hold no conversation. A request goes to the target that its `model` names."""

from collections.abc import Iterator
from typing import Any

from .api import Api, Basis, Endpoint
from .chat import Completion
from .deltas import Delta, Other, Text


class ModelReply(Completion):
    """Usage is where a completion has it."""

    content: Any = None

    def deltas(self) -> Iterator[Delta]:
        yield Text(self.content) if self.content and isinstance(self.content, str) else Other()
        yield from super().deltas()


class ByModel(Api):
    payload = ModelReply


class Embeddings(ByModel):
    endpoints = (Endpoint("/v1/embeddings", "embeddings", Basis.MODEL),)


class Rerank(ByModel):
    endpoints = tuple(
        Endpoint(path, "rerank", Basis.MODEL)
        for path in ("/v1/rerank", "/v1/reranking", "/v2/rerank", "/rerank")
    )


class Infill(ByModel):
    endpoints = (Endpoint("/infill", "infill", Basis.MODEL),)
    limit_paths = (("n_predict",), ("max_tokens",))


class Audio(ByModel):
    endpoints = tuple(
        Endpoint(f"/v1/audio/{job}", "audio", Basis.MODEL, opaque=True)
        for job in ("speech", "transcriptions", "translations")
    )


class Images(ByModel):
    endpoints = tuple(
        Endpoint(f"/v1/images/{job}", "images", Basis.MODEL, opaque=True)
        for job in ("generations", "edits", "variations")
    )
