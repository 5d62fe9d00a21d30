"""The formats that Turnout keeps on disk. Each has a version, and old ones always open."""

from typing import Annotated

import msgspec

MANIFEST_VERSION = 2
"""In version 1 a classifier's head is linear. In version 2 it may be a kernel regression."""

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Terms(msgspec.Struct, frozen=True):
    """How a model trained on outcomes routes, unless its policy says otherwise."""

    prices: dict[str, Amount]
    cost_weight: Amount
    default: str


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    """classifier.json or outcomes.json, beside a trained model's weights."""

    version: int
    classes: Annotated[list[str], msgspec.Meta(min_length=2)]
    encoder: str
    """The name of a pinned encoder, or a folder."""
    layers: Annotated[int, msgspec.Meta(ge=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=4)]
    int8: bool = False
    """Whether int8 stayed within half a point of FP32 on held-out examples."""
    documents: bool = False
    """After the classes' logits come the log odds that it is a job over a supplied document."""
    context: bool = False
    """The head also rates difficulty, and reads a turn in its conversation. See context.py."""
    route_tokens: Annotated[int, msgspec.Meta(ge=4)] | None = None
    """How many tokens are read of a request under the gate, if fewer than `max_tokens`."""
    exits: list[tuple[int, float]] = []
    """Heads after fewer layers, each with the lead in logits from which its answer stands."""
    terms: Terms | None = None
    """Only in outcomes.json, whose `classes` are the targets that it scores."""

    def __post_init__(self) -> None:
        if self.terms and self.terms.prices.keys() != set(self.classes):
            raise ValueError("its prices are not for the targets that it scores")
