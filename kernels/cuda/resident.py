"""A graph's weights, moved to the GPU once, in the form that a precision calls for."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import ops
from ..ops import Tensor
from ..weights import BF16, Matrix, Norm, Stored, to_bfloat, widen
from .device import NULL, Device, Format, Memory, Pointer

FORMS = {"fp32": Format.F32, "fp32-split": Format.SPLIT, "fp16": Format.F16, "bf16": Format.BF16}
STORED = {np.dtype(np.float32): Format.F32, np.dtype(np.float16): Format.F16, BF16: Format.BF16}
TENSOR_CORE_HEADS = (32, 64)


class Resident(NamedTuple):
    """The weights of one op, in device memory."""

    values: Pointer = NULL
    """A table, a matrix, or position keys."""
    extra: Pointer = NULL
    """A bias, or position queries."""
    format: Format = Format.F32
    norm: tuple[Pointer, Pointer, float] = (NULL, NULL, 0.0)


class Allocations:
    """Owns device memory, which stays allocated for as long as the store exists."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: list[Memory] = []

    def empty(self, size: int) -> Pointer:
        self._memory.append(self._device.allocate(max(size, 4)))
        return Pointer(self._memory[-1].ptr)

    def put(self, values: NDArray[Any] | None) -> Pointer:
        if values is None:
            return NULL
        values = np.ascontiguousarray(values)
        self._device.upload(address := self.empty(values.nbytes), values)
        self._device.wait()
        return address

    def settle(self, op: Tensor, form: Format) -> Resident:
        match op:
            case ops.Embed():
                return Resident(self.put(op.table), format=STORED[op.table.dtype])
            case ops.Normalise():
                return Resident(norm=self._norm(op.norm))
            case ops.Linear():
                weight, form = _converted(op.matrix, form)
                return Resident(
                    self.put(weight), self.put(op.matrix.bias), form, self._norm(op.norm)
                )
            case ops.Attention() if op.relative:
                queries = op.relative.queries * np.float32(op.scale)
                return Resident(self.put(op.relative.keys.T), self.put(queries.T))
            case ops.Attention() if form in (Format.F16, Format.BF16):
                if self._device.capability >= 80 and op.width // op.heads in TENSOR_CORE_HEADS:
                    return Resident(format=Format.F16)
        return Resident()

    def _norm(self, norm: Norm | None) -> tuple[Pointer, Pointer, float]:
        return (
            (self.put(norm.gain), self.put(norm.shift), float(norm.eps))
            if norm
            else (NULL, NULL, 0.0)
        )


def _converted(matrix: Matrix, form: Format) -> tuple[Stored, Format]:
    stored = matrix.read()
    if form is Format.F32 or matrix.exact:
        return widen(stored), Format.F32
    if form is Format.BF16:
        return to_bfloat(widen(stored)), form
    if stored.dtype == np.float16:
        return stored, form
    values = widen(stored)
    if form is Format.SPLIT or np.abs(values).max() > 65504:  # FP16 would not hold these weights
        return values, Format.F32
    return values.astype(np.float16), form
