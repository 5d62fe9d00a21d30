"""Weights as a model hands them to a backend.

They keep their stored form: float32, float16, or uint16 holding the bits of bfloat16, for which
numpy has no type.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Stored = NDArray[Any]
Bytes = NDArray[np.uint8]

Shelf = Callable[[str, Sequence[object], Callable[[], Bytes]], Bytes]
"""A cache of prepared data. It takes a kind, a key and a function that makes what is missing."""

BF16 = np.dtype(np.uint16)


def widen(stored: Stored) -> Floats:
    """The exact float32 values of an array in any stored form."""
    if stored.dtype == BF16:
        return np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return stored.astype(np.float32, copy=False)


def to_bfloat(values: Floats) -> Stored:
    """Rounds to nearest, ties to even."""
    bits = values.view(np.uint32)
    return ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(BF16)


class Traced:
    """Reads a weight, and says where its values come from, so that work on them can be cached.

    `origin` must determine the values. It holds names and files, including the source file of any
    code that computes them. A None in it means that the origin is unknown.
    """

    def __init__(self, read: Callable[[], Stored], *origin: object) -> None:
        self._read, self.origin = read, None if None in origin else origin

    def __call__(self) -> Stored:
        return self._read()


@dataclass(frozen=True, eq=False)
class Matrix:
    """An [outputs, inputs] weight. It is read as it is packed, so one is in memory at a time."""

    shape: tuple[int, int]
    read: Callable[[], Stored]
    bias: Floats | None = None
    exact: bool = False
    """Keep it in full precision whatever the backend's: it is small and sets the logits."""

    @classmethod
    def of(cls, values: Stored, bias: Floats | None = None, *, exact: bool = False) -> "Matrix":
        return cls((values.shape[0], values.shape[1]), lambda: values, bias, exact)

    @property
    def origin(self) -> tuple[object, ...] | None:
        return self.read.origin if isinstance(self.read, Traced) else None


@dataclass(frozen=True, eq=False)
class Norm:
    """A layer norm's parameters."""

    gain: Floats
    shift: Floats
    eps: float

    @classmethod
    def bare(cls, width: int, eps: float) -> "Norm":
        return cls(np.ones(width, np.float32), np.zeros(width, np.float32), eps)


@dataclass(frozen=True, eq=False)
class Relative:
    """DeBERTa's position embeddings through one layer's projections, as [bucket, width]."""

    keys: Floats
    queries: Floats
    bucket: Callable[[NDArray[np.int64]], NDArray[np.int64]]
    """Maps query position - key position to a row of both tables. It never decreases."""


def rotary_table(base: float, head_width: int, length: int) -> Floats:
    """[position, (cos, sin), head_width / 2], from float32 angles as the models were trained."""
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    frequencies = 1 / (base ** exponents.astype(np.float64)).astype(np.float32)
    angles = np.outer(np.arange(length, dtype=np.float32), frequencies)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
