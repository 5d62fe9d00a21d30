"""The op interface: seven fused ops from which every model is written.

Calling an op computes nothing. It returns a tensor that remembers how it is made, so a model's
forward pass runs once, at load, and leaves a graph. A backend compiles that graph: it packs the
weights, owns the buffers, and replays the ops for each batch.

A batch is its sequences' tokens laid end to end. No row is padding.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from .weights import Floats, Matrix, Norm, Relative, Stored


class Activation(IntEnum):
    IDENTITY = 0
    RELU = 1
    GELU = 2  # the erf form
    SILU = 3


class Axis(IntEnum):
    """What a tensor has one row for."""

    TOKENS = 0
    SEQUENCES = 1
    PICKS = 2


class Tokens(NamedTuple):
    """One sequence of a batch."""

    ids: Sequence[int]
    picks: Sequence[int] = ()
    """The positions that `gather` keeps."""
    kind: int = 0
    """The row that `embed(by_kind=True)` gives every token."""
    thorough: bool = False
    """Whether the sequence must run every layer, and take no early exit."""


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    axis: Axis
    width: int

    def sources(self) -> list["Tensor"]:
        return [field for field in vars(self).values() if isinstance(field, Tensor)]


@dataclass(frozen=True, eq=False, repr=False)
class Embed(Tensor):
    table: Stored
    by_kind: bool
    add: Tensor | None


@dataclass(frozen=True, eq=False, repr=False)
class Normalise(Tensor):
    x: Tensor
    norm: Norm


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Tensor):
    x: Tensor
    matrix: Matrix
    norm: Norm | None
    activation: Activation
    gated: bool
    add: Tensor | None


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Tensor):
    x: Tensor
    heads: int
    scale: float
    rotary_base: float | None
    window: int | None
    relative: Relative | None


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Tensor):
    x: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Tensor):
    x: Tensor


def embed(table: Stored, *, by_kind: bool = False, add: Tensor | None = None) -> Tensor:
    """The table's row for each token's id, or for its sequence's kind, plus `add`."""
    _require(add is None or (add.axis, add.width) == (Axis.TOKENS, table.shape[1]), "embed")
    return Embed(Axis.TOKENS, table.shape[1], table, by_kind, add)


def normalise(x: Tensor, norm: Norm) -> Tensor:
    _require(norm.gain.shape == norm.shift.shape == (x.width,), "normalise")
    return Normalise(x.axis, x.width, x, norm)


def linear(
    x: Tensor,
    matrix: Matrix,
    *,
    norm: Norm | None = None,
    activation: Activation = Activation.IDENTITY,
    gated: bool = False,
    add: Tensor | None = None,
) -> Tensor:
    """activation(norm(x) W' + bias) + add.

    When gated, the first half of the outputs is activated and multiplied by the second half.
    """
    width, odd = divmod(matrix.shape[0], 2 if gated else 1)
    _require(matrix.shape[1] == x.width and not odd, "linear")
    _require(matrix.bias is None or matrix.bias.shape == matrix.shape[:1], "linear")
    _require(norm is None or norm.gain.shape == norm.shift.shape == (x.width,), "linear")
    _require(add is None or (add.axis, add.width) == (x.axis, width), "linear")
    return Linear(x.axis, width, x, matrix, norm, activation, gated, add)


def attention(
    qkv: Tensor, heads: int, *, rotary_base: float | None = None, window: int | None = None
) -> Tensor:
    """Each token attends to its sequence, or to those at most `window` positions away."""
    head_width = _head_width(qkv, heads)
    _require(rotary_base is None or head_width % 2 == 0, "attention")
    scale = head_width**-0.5
    return Attention(Axis.TOKENS, qkv.width // 3, qkv, heads, scale, rotary_base, window, None)


def relative_attention(qkv: Tensor, heads: int, relative: Relative) -> Tensor:
    """Scores are q.k + q.keys[b] + k.queries[b], where b is the bucket of their distance."""
    scale = (3 * _head_width(qkv, heads)) ** -0.5
    _require(relative.keys.shape == relative.queries.shape, "relative_attention")
    _require(relative.keys.shape[1] * 3 == qkv.width, "relative_attention")
    return Attention(Axis.TOKENS, qkv.width // 3, qkv, heads, scale, None, None, relative)


def gather(x: Tensor) -> Tensor:
    """The rows at each sequence's picks."""
    _require(x.axis is Axis.TOKENS, "gather")
    return Gather(Axis.PICKS, x.width, x)


def pool(x: Tensor) -> Tensor:
    """For each sequence, the mean of its rows beside its first row."""
    _require(x.axis is Axis.TOKENS, "pool")
    return Pool(Axis.SEQUENCES, 2 * x.width, x)


def _head_width(qkv: Tensor, heads: int) -> int:
    _require(qkv.axis is Axis.TOKENS and qkv.width % (3 * heads) == 0, "attention")
    return qkv.width // (3 * heads)


def _require(fits: bool, op: str) -> None:
    if not fits:
        raise ValueError(f"the operands of {op} do not fit together")


class Exit(NamedTuple):
    """An early exit.

    Its logits replace the output "logits" when one of the first `classes` leads by `margin`.
    """

    logits: Tensor
    """If it is narrower than the output, the rest of the output's row means nothing."""
    classes: int
    margin: float
    state: Tensor
    """The only tensor from before the exit that the rest of the graph reads."""


@dataclass(frozen=True)
class Graph:
    outputs: Mapping[str, Tensor]
    states: Sequence[Tensor] = ()
    """The input of the encoder's first layer, then the output of each layer."""
    exits: Sequence[Exit] = ()
    """The early exits, in order. `exits.compile_with_exits` applies them on any backend."""


class Program(Protocol):
    def __call__(self, batch: Sequence[Tokens], /) -> Mapping[str, Floats]:
        """The graph's outputs, valid until the next call."""


class Backend(Protocol):
    @property
    def kernels(self) -> str: ...

    @property
    def precision(self) -> str: ...

    def compile(self, graph: Graph, /) -> Program: ...


def schedule(outputs: Iterable[Tensor], given: Collection[Tensor] = ()) -> list[Tensor]:
    """Every tensor that the outputs need, bar the given ones, each after its sources."""
    order: dict[Tensor, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        tensor = stack[-1]
        missing = [s for s in tensor.sources() if s not in order and s not in given]
        if tensor in given:
            stack.pop()
        elif missing:
            stack += missing
        else:
            order[stack.pop()] = None
    return list(order)
