"""An LLM server as the policy describes it: where it is, what it takes and how it is run."""

import ipaddress
import re
from urllib.parse import urlsplit

import msgspec

from ..apis import APIS, ApiName
from ..wire.stored import Amount

LOCAL_NAME = re.compile(r"[^.]+|.+\.(?:localhost|local|lan|internal|svc|home\.arpa)")


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a million tokens cost, in any one currency."""

    input: Amount = 0.0
    output: Amount = 0.0
    cached_input: Amount | None = None
    """For tokens read from the prompt cache. If None, they cost `input`."""
    cache_write: Amount | None = None
    """For tokens written to the prompt cache. If None, they cost `input`."""

    @property
    def blended(self) -> float:
        """The price as one number, assuming three input tokens for each output token."""
        return (3 * self.input + self.output) / 4

    def of(self, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0) -> float:
        """The cost of one request. `input_tokens` includes the `cached` and `written` ones."""
        return (
            max(input_tokens - cached - written, 0) * self.input
            + cached * (self.input if self.cached_input is None else self.cached_input)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + output_tokens * self.output
        ) / 1e6


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The most that may be spent in a UTC day and a UTC month."""

    day: Amount | None = None
    month: Amount | None = None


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
    apis: tuple[ApiName, ...] = tuple(APIS)
    lists_apis: bool = False
    """Whether the policy gave `apis`."""
    translate: bool = True
    hosted: bool = False
    """Whether what it is sent leaves the user's network."""
    forward_headers: tuple[str, ...] = ()
    """Client headers, in lower case, that it gets even if it is hosted."""
    drop_fields: tuple[str, ...] = ()
    max_concurrent: int | None = None
    max_output: int | None = None
    budget: Budget | None = None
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


def is_hosted(url: str) -> bool:
    """Whether an address is beyond this machine and its private network."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return not LOCAL_NAME.fullmatch(host)


def without_secrets(url: str) -> str:
    """Removes the user, password and query from an address, even a malformed one."""
    scheme = re.match(r"(?:\w+://)?", url)
    assert scheme
    before_query, mark, query = url.partition("?")
    if mark and "@" in query:  # there is no telling which of the two is part of a secret
        return f"{scheme[0]}..."
    return scheme[0] + before_query[scheme.end() :].rpartition("@")[2]
