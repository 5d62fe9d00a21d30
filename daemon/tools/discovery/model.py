"""One model, as one server describes it."""

import re

import msgspec

from ....router.apis import ApiName
from ....router.policy.target import Price

Apis = tuple[ApiName, ...]

TEXT_APIS: Apis = ("chat", "completions", "responses", "messages")
SIZE = re.compile(
    r"(?<![a-z\d.])(?:e|(\d{1,3})x)?(\d{1,4}(?:\.\d+)?)([mbt])(?![a-z\d])", re.IGNORECASE
)
UNITS = {"m": 1e6, "b": 1e9, "t": 1e12}
LARGEST_TINY = 4.5e9
"""Up to this many parameters, a model is trusted only with easy requests."""


class ServedModel(msgspec.Struct, frozen=True, kw_only=True):
    """A field is None if the server does not report it."""

    name: str
    apis: Apis
    aliases: tuple[str, ...] = ()
    context: int | None = None
    """The tokens that one request may fill, which is often less than the model was trained for."""
    context_is_assumed: bool = False
    max_output: int | None = None
    reserves_output: bool = True
    tools: bool | None = None
    images: bool | None = None
    parameters: float | None = None
    hosted: bool = False
    price: Price | None = None
    price_source: str | None = None
    note: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.name, *self.aliases)))

    @property
    def generates_text(self) -> bool:
        return any(api in TEXT_APIS for api in self.apis)

    @property
    def is_tiny(self) -> bool:
        return 0 < (self.parameters or 0) <= LARGEST_TINY

    @property
    def size(self) -> str:
        """The number of parameters as people write it, such as "7.6B"."""
        if not self.parameters:
            return "?"
        scale, unit = (1e9, "B") if self.parameters >= 1e9 else (1e6, "M")
        return f"{float(f'{self.parameters / scale:.3g}'):g}{unit}"


def parameters_in(*texts: str | None) -> float | None:
    """The size in "7.6B", "mixtral-8x7b" or "Qwen3-30B-A3B". In "7B-Instruct-1M" it is 7B."""
    for text in texts:
        if found := SIZE.search(text or ""):
            experts, number, unit = found.groups()
            return int(experts or 1) * float(number) * UNITS[unit.lower()]
    return None
