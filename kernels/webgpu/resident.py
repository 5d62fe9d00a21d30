"""A graph's weights, moved to the GPU once, in the order that the shaders read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from wgpu import GPUBuffer

from .. import ops
from ..ops import Tensor
from ..weights import BF16, Floats, Norm, Stored, to_bfloat
from .device import Device

FORMATS = {np.dtype(np.float32): 0, np.dtype(np.float16): 1, BF16: 2}  # as in common.wgsl
PADDING = 64
"""A matrix is padded to whole tiles of any shape, so that a product reads it with no checks."""


class Shard(NamedTuple):
    """As many of a table's rows as one binding holds."""

    first: int
    end: int
    rows: GPUBuffer


class Resident(NamedTuple):
    """The weights of one op, in device memory."""

    shards: Sequence[Shard] = ()
    values: GPUBuffer | None = None
    """A matrix, or position keys."""
    extra: GPUBuffer | None = None
    """A bias, or position queries."""
    norm: GPUBuffer | None = None
    format: int = 0


def settle(op: Tensor, device: Device, precision: str) -> Resident:
    match op:
        case ops.Embed():
            table = _narrowed(op.table, precision)
            return Resident(_shards(table, device), format=FORMATS[table.dtype])
        case ops.Normalise():
            return Resident(norm=_norm(op.norm, device))
        case ops.Linear():
            weight = _narrowed(op.matrix.read(), "fp32" if op.matrix.exact else precision)
            bias = np.zeros(len(weight)) if op.matrix.bias is None else op.matrix.bias
            return Resident(
                values=device.put(_padded(_in_column_order(weight, op.gated).T)),
                extra=device.put(_padded(_in_column_order(bias.astype(np.float32), op.gated))),
                norm=_norm(op.norm, device) if op.norm else None,
                format=FORMATS[weight.dtype],
            )
        case ops.Attention() if op.relative:
            return Resident(
                values=device.put(_by_quad(op.relative.keys, op.heads)),
                extra=device.put(_by_quad(op.relative.queries * np.float32(op.scale), op.heads)),
            )
    return Resident()


def _narrowed(stored: Stored, precision: str) -> Stored:
    """16-bit weights stay as they are. FP32 ones are rounded only if the precision asks for it."""
    if stored.dtype == np.float32 and precision == "bf16":
        return to_bfloat(stored)
    if stored.dtype == np.float32 and precision == "fp16" and np.abs(stored).max() <= 65504:
        return stored.astype(np.float16)
    return stored


def _shards(table: Stored, device: Device) -> list[Shard]:
    step = max(1, device.largest_binding // 4 * 4 // table[0].nbytes)
    return [
        Shard(first, first + step, device.put(table[first : first + step]))
        for first in range(0, len(table), step)
    ]


def _norm(norm: Norm, device: Device) -> GPUBuffer:
    return device.put(np.stack([norm.gain, norm.shift], axis=1, dtype=np.float32))


def _in_column_order(rows: Stored, gated: bool) -> Stored:
    """A gated matrix's halves alternate by twos, so one thread has a gate and its value."""
    if not gated:
        return rows
    width = len(rows) // 2
    outputs = np.minimum(np.arange(width + width % 2), width - 1).reshape(-1, 2)
    return np.take(rows, np.hstack([outputs, outputs + width]).ravel(), axis=0)


def _padded(values: Stored) -> Stored:
    return np.pad(values, [(0, -size % PADDING) for size in values.shape])


def _by_quad(positions: Floats, heads: int) -> Floats:
    """[bucket, width] as [head, quad, bucket, 4], so that neighbouring keys read side by side."""
    by_head = positions.reshape(len(positions), heads, -1)
    by_head = np.pad(by_head, ((0, 0), (0, 0), (0, -by_head.shape[2] % 4)))
    return by_head.reshape(len(positions), heads, -1, 4).transpose(1, 2, 0, 3)
