"""An LLM server as the policy describes it: where it is, what it takes and how it is run."""

import ipaddress
import re
from typing import Literal, get_args
from urllib.parse import urlsplit

import msgspec

from ..conversation.needs import Needs
from ..wire.stored import Amount

Api = Literal[
    "chat", "completions", "responses", "messages", "embeddings", "rerank", "infill", "ollama"
]
APIS: tuple[Api, ...] = get_args(Api)

LOCAL_NAME = re.compile(r"[^.]+|.+\.(?:localhost|local|lan|internal|svc|home\.arpa)")


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For a million tokens, in any one currency."""

    input: Amount = 0.0
    output: Amount = 0.0

    @property
    def blended(self) -> float:
        """As one number: for three tokens in to each one out."""
        return (3 * self.input + self.output) / 4

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class Target(msgspec.Struct, frozen=True):
    context: int | None = None
    images: bool = True
    tools: bool = True
    url: str | None = None
    model: str | None = None
    api_key_env: str | None = None
    command: tuple[str, ...] = ()
    health: str = "/health"
    replicas: tuple[str, ...] = ()
    """The addresses of other servers with the same model as `url`."""
    reserves_output: bool = True
    """It counts a request's ceiling on output against its context, as vLLM does."""
    apis: tuple[Api, ...] = APIS
    aliases: tuple[str, ...] = ()
    last_resort: bool = True
    price: Price | None = None
    first_byte_s: float | None = None
    idle_s: float = 300.0
    start_s: float = 300.0
    stop_s: float = 5.0
    env: dict[str, str] = {}
    group: str | None = None
    unload_after_s: float | None = None

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url, *self.replicas) if self.url else ()

    @property
    def lists_apis(self) -> bool:
        return self.apis != APIS

    def refusal(self, needs: Needs) -> str | None:
        """Why it cannot take a request. A ceiling on output is never the reason."""
        if needs.images and not self.images:
            return "it takes no images"
        if needs.tools and not self.tools:
            return "it takes no tools"
        return self.too_small(needs.tokens - needs.output_tokens)

    def cramped(self, needs: Needs) -> bool:
        """Whether it may refuse a request for its ceiling on output."""
        return self.reserves_output and bool(self.too_small(needs.tokens))

    def too_small(self, tokens: int) -> str | None:
        if self.context is not None and tokens > self.context:
            return f"its context of {self.context} tokens is less than the {tokens} estimated"
        return None


def is_hosted(url: str) -> bool:
    """Whether an address is beyond this machine and its private network."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return not LOCAL_NAME.fullmatch(host)


def without_secrets(url: str) -> str:
    """An address, well formed or not, less its user, password and query."""
    scheme = re.match(r"(?:\w+://)?", url)
    assert scheme
    before_query, mark, query = url.partition("?")
    if mark and "@" in query:  # there is no telling which of the two is part of a secret
        return f"{scheme[0]}..."
    return scheme[0] + before_query[scheme.end() :].rpartition("@")[2]
