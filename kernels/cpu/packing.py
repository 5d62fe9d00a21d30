"""Lays a graph's matrices out as the C kernels read them. See csrc/pack.h.

They go into one block that holds no addresses, so it can be cached on disk for the next process. A
block starts with a row of offsets for each matrix.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from ..int8 import BLOCK
from ..ops import Linear
from ..weights import Bytes, Shelf
from .memory import ALIGNMENT, FORMATS, Arena, Format, address, round_up, view

WIDEST_PANEL = 32

Packed = tuple[int, int, int, int, int, int, bool]
"""The fields of the `Matrix` struct of engine.h."""


class Place(NamedTuple):
    """The position of a matrix within its block."""

    panels: int
    scale: int
    bias: int
    format: int

    def packed(self, start: int, op: Linear) -> Packed:
        arrays = start + self.panels, start + self.scale, start + self.bias
        return *arrays, op.width, op.x.width, self.format, op.gated


class Packer:
    def __init__(self, engine: object, kernels: str, int8: bool, shelf: Shelf | None) -> None:
        self._engine, self._kernels, self._int8, self._shelf = engine, kernels, int8, shelf

    def __call__(
        self, products: Sequence[Linear], arena: Arena
    ) -> tuple[dict[Linear, Packed], list[Bytes]]:
        """Each product's matrix, and the blocks that must outlive their use."""
        kept = [op for op in products if self._shelf and op.matrix.origin]
        fresh = [op for op in products if op not in kept]
        blocks = [(fresh, self._pack(fresh, arena))]
        if self._shelf and kept:
            build = Path(_native.__file__), Path(__file__)
            recipe = [*build, self._kernels, *map(self._recipe, kept)]
            blocks.append(
                (kept, self._shelf("weights", recipe, partial(self._pack, kept, Arena())))
            )
        matrices = {
            op: Place(*row).packed(address(block), op)
            for group, block in blocks
            for op, row in zip(group, _places(block, len(group)).tolist(), strict=True)
        }
        return matrices, [block for _, block in blocks]

    def _recipe(self, op: Linear) -> object:
        """A product's cache key. It must hold all that `_pack` reads, or a stale block is used."""
        bias = None if op.matrix.bias is None else op.matrix.bias.tobytes()
        return op.matrix.origin, bias, op.width, op.x.width, op.gated, self._quantises(op)

    def _quantises(self, op: Linear) -> bool:
        return self._int8 and not op.matrix.exact

    def _sizes(self, op: Linear, itemsize: int) -> list[int]:
        """The sizes in bytes of a product's panels, scales and biases."""
        columns = round_up(op.width, WIDEST_PANEL) * (2 if op.gated else 1)
        depth = round_up(op.x.width, BLOCK) * (1 if self._quantises(op) else itemsize)
        return [round_up(columns * size, ALIGNMENT) for size in (depth, 4, 4)]

    def _pack(self, products: Sequence[Linear], arena: Arena) -> Bytes:
        used = round_up(len(products) * len(Place._fields) * 8, ALIGNMENT)
        # A weight's form is known only once it is read. Room that is never touched costs nothing.
        block = arena.take(used + sum(sum(self._sizes(op, 4)) for op in products))
        for op, row in zip(products, _places(block, len(products)), strict=True):
            weight = np.ascontiguousarray(op.matrix.read())
            if weight.shape != op.matrix.shape:
                raise ValueError(f"a {op.matrix.shape} matrix read as {weight.shape}")
            offsets = []
            for size in self._sizes(op, weight.itemsize):
                offsets.append(used)
                used += size
            row[:] = *offsets, Format.INT8 if self._quantises(op) else FORMATS[weight.dtype]
            matrix = Place(*row.tolist()).packed(address(block), op)
            bias = op.matrix.bias
            bias = None if bias is None else np.ascontiguousarray(bias, np.float32)
            _native.pack(self._engine, matrix, view(weight), address(bias))
        return block[:used]


def _places(block: Bytes, count: int) -> NDArray[np.int64]:
    width = len(Place._fields)
    return block[: count * width * 8].view(np.int64).reshape(count, width)
