"""Memory for the C kernels: aligned, in huge pages, and passed by address."""

import math
import mmap
import os
import weakref
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..weights import BF16, Bytes, Floats, Stored

HUGE_PAGE = 2 << 20
ALIGNMENT = 128
RESIDENT_TABLE_BYTES = 12 << 20


class Format(IntEnum):
    F32 = 0
    F16 = 1
    BF16 = 2
    INT8 = 3


FORMATS = {np.dtype(np.float32): Format.F32, np.dtype(np.float16): Format.F16, BF16: Format.BF16}


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def address(array: NDArray[Any] | None) -> int:
    return 0 if array is None else array.ctypes.data


def view(array: Stored) -> tuple[int, int, int, int]:
    """The array as the `View` struct of engine.h."""
    stride = array.strides[0] // array.itemsize
    return address(array), array.shape[1], stride, FORMATS[array.dtype]


class Table:
    """An embedding table for the C kernels.

    A vocabulary starts with its commonest tokens, so only the start of a mapped table becomes
    resident. Later rows are read from the file one at a time.
    """

    def __init__(self, rows: Stored) -> None:
        self._rows = np.ascontiguousarray(rows)
        self.view: tuple[int, ...] = view(self._rows)
        whole = isinstance(rows.base, mmap.mmap)  # a slice of a memmap keeps its parent's offset
        if isinstance(rows, np.memmap) and whole:
            descriptor = os.open(str(rows.filename), os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor).atexit = False
            resident = RESIDENT_TABLE_BYTES // rows.strides[0]
            self._file = np.array([descriptor, rows.offset, resident], np.int64)
            self.view += (address(self._file),)


class Arena:
    """Allocates zeroed, aligned arrays in huge pages, which reduce TLB misses on the weights."""

    SLAB = 32 * HUGE_PAGE

    def __init__(self) -> None:
        self._slabs: list[Bytes] = []
        self._rest: Bytes = np.empty(0, np.uint8)

    def take(self, size: int) -> Bytes:
        size = round_up(size, ALIGNMENT)
        if size > len(self._rest):
            pages = mmap.mmap(-1, max(size, self.SLAB) + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
            self._slabs.append(slab := np.frombuffer(pages, np.uint8))
            self._rest = slab[-address(slab) % HUGE_PAGE :]
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def floats(self, *shape: int) -> Floats:
        count = math.prod(shape)
        return self.take(4 * count).view(np.float32)[:count].reshape(shape)

    def copy(self, values: Floats) -> Floats:
        (kept := self.floats(*values.shape))[...] = values
        return kept
