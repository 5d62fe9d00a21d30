"""Before a GPU is trusted, every kernel and a replay of its recorded work must agree with numpy."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from . import ops
from .ops import Activation, Graph, Program, Tokens
from .reference import Reference
from .weights import Floats, Matrix, Norm, Relative

TOLERANCE = {"fp32": 2e-5, "fp32-split": 5e-5, "fp16": 5e-3, "bf16": 4e-2}
"""The largest allowed distance of an output from the FP32 reference, relative to its length."""

# They share a bucket, so the second replays the first's graph with other lengths.
BATCHES = (
    [Tokens(range(37), (0, 36), kind=1), Tokens(range(40, 49), (4,))],
    [Tokens([7], (0,)), Tokens(range(5, 38), (1, 2, 30), kind=1), Tokens([3, 9], (1,))],
)


class Gpu(Protocol):
    @property
    def precision(self) -> str: ...

    @property
    def failure(self) -> type[Exception]:
        """The exception that the backend raises when it cannot be used."""

    def load(self, graph: Graph, /) -> Program:
        """As `compile`, but with no size prepared ahead."""


def relative_error(found: Floats, expected: Floats) -> float:
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))


def every_op() -> Graph:
    rng, width = np.random.default_rng(0), 128

    def values(*shape: int) -> Floats:
        return rng.standard_normal(shape, np.float32)

    def matrix(outputs: int, inputs: int = width, *, bias: bool = True) -> Matrix:
        weight = (values(outputs, inputs) / inputs**0.5).astype(np.float16)
        return Matrix.of(weight, values(outputs) if bias else None)

    norm = Norm((1 + values(width) / 4).astype(np.float32), values(width), 1e-5)
    x = ops.embed(values(2, width), by_kind=True, add=ops.embed(values(50, width).astype("f2")))
    qkv = ops.linear(x, matrix(3 * width, bias=False), norm=norm)
    relative = Relative(values(16, width), values(16, width), lambda d: np.clip(d + 8, 0, 15))
    hidden = ops.linear(ops.normalise(x, norm), matrix(192), activation=Activation.GELU, gated=True)
    mixed = ops.attention(qkv, 2, rotary_base=1.6e5)
    return Graph(
        {
            "windowed attention": ops.attention(qkv, 4, rotary_base=1e4, window=5),
            "global attention": ops.linear(mixed, matrix(width)),
            "relative attention": ops.relative_attention(qkv, 1, relative),
            "gated layer": ops.linear(hidden, matrix(width, 96), add=x),
            "gather": ops.linear(ops.gather(x), matrix(5), activation=Activation.RELU),
            "pool": ops.linear(
                ops.pool(x), matrix(6, 2 * width), activation=Activation.SILU, gated=True
            ),
        }
    )


def check(backend: Gpu, batches: Iterable[Sequence[Tokens]] = BATCHES) -> None:
    graph, tolerance = every_op(), TOLERANCE[backend.precision]
    program, reference = backend.load(graph), Reference().compile(graph)
    for batch in batches:
        found = program(batch)
        for name, expected in reference(batch).items():
            if not (error := relative_error(found[name], expected)) <= tolerance:
                raise backend.failure(
                    f"the {name} is off numpy's by {error:.1e} on this GPU, where "
                    f"{backend.precision} allows {tolerance:.0e}. Use --scorers cpu."
                )
