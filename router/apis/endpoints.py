"""The routes that are proxied: which API each belongs to, and how its target is found."""

from dataclasses import dataclass
from enum import Enum, auto

from ..policy.target import Api


class Basis(Enum):
    CLASS = auto()
    """A conversation, which is classified unless it names or is tied to a target."""
    MODEL = auto()
    """Its answer is no use from another model, so it goes where `model` says, or nowhere."""
    ID = auto()
    """It is about something that one server keeps."""


@dataclass(frozen=True)
class Endpoint:
    path: str
    api: Api
    basis: Basis = Basis.CLASS
    methods: tuple[str, ...] = ("POST",)
    counts: bool = False
    """It only counts tokens: size is no obstacle, and Turnout's estimate can stand in."""
    issues: bool = False
    """The `id` in its reply is one that later requests may name."""
    streams: bool = False
    """Whether it does when the body has no `stream`."""


ENDPOINTS = (
    Endpoint("/v1/chat/completions", "chat"),
    Endpoint("/v1/completions", "completions"),
    Endpoint("/v1/messages", "messages"),
    Endpoint("/v1/messages/count_tokens", "messages", counts=True),
    Endpoint("/v1/responses", "responses", issues=True),
    Endpoint("/v1/responses/compact", "responses", issues=True),
    Endpoint("/v1/responses/input_tokens", "responses", counts=True),
    Endpoint("/v1/responses/{id}", "responses", Basis.ID, ("GET", "DELETE")),
    Endpoint("/v1/responses/{id}/cancel", "responses", Basis.ID),
    Endpoint("/v1/responses/{id}/input_items", "responses", Basis.ID, ("GET",)),
    Endpoint("/v1/conversations", "responses", Basis.ID, issues=True),
    Endpoint("/v1/conversations/{id}", "responses", Basis.ID, ("GET", "POST", "DELETE")),
    Endpoint("/v1/conversations/{id}/items", "responses", Basis.ID, ("GET", "POST")),
    Endpoint("/v1/conversations/{id}/items/{item}", "responses", Basis.ID, ("GET", "DELETE")),
    Endpoint("/v1/embeddings", "embeddings", Basis.MODEL),
    Endpoint("/v1/rerank", "rerank", Basis.MODEL),
    Endpoint("/v1/reranking", "rerank", Basis.MODEL),
    Endpoint("/v2/rerank", "rerank", Basis.MODEL),
    Endpoint("/rerank", "rerank", Basis.MODEL),
    Endpoint("/infill", "infill", Basis.MODEL),
    Endpoint("/api/chat", "ollama", streams=True),
    Endpoint("/api/generate", "ollama", streams=True),
    Endpoint("/api/embed", "ollama", Basis.MODEL),
    Endpoint("/api/embeddings", "ollama", Basis.MODEL),
    Endpoint("/api/show", "ollama", Basis.MODEL),
)
