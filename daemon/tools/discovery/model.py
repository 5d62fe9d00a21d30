"""One model, as one server offers it."""

import re

import msgspec

from ....router.policy.target import Api, Price

TEXT_APIS: tuple[Api, ...] = ("chat", "completions", "responses", "messages")
SIZE = re.compile(
    r"(?<![a-z\d.])(?:e|(\d{1,3})x)?(\d{1,4}(?:\.\d+)?)([mbt])(?![a-z\d])", re.IGNORECASE
)
UNITS = {"m": 1e6, "b": 1e9, "t": 1e12}


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    """Whatever the server does not say is None."""

    model: str
    apis: tuple[Api, ...]
    aliases: tuple[str, ...] = ()
    context: int | None = None
    """What one request may fill, which is often less than the model was trained for."""
    tools: bool | None = None
    images: bool | None = None
    parameters: float | None = None
    reserves_output: bool = True
    price: Price | None = None
    relayed: bool = False
    """The server passes its requests on to a hosted service."""
    assumed: bool = False
    """`context` is the server's usual default, for want of an answer."""
    note: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.model, *self.aliases)))

    @property
    def converses(self) -> bool:
        return any(api in TEXT_APIS for api in self.apis)


def parameters_in(*texts: str | None) -> float | None:
    """From "7.6B", "mixtral-8x7b" or "Qwen3-30B-A3B". The "1M" of "7B-Instruct-1M" is a context."""
    for text in texts:
        if found := SIZE.search(text or ""):
            experts, number, unit = found.groups()
            return int(experts or 1) * float(number) * UNITS[unit.lower()]
    return None
