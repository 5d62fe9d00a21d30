"""What the CUDA backend asks of a GPU. CuPy provides it, and so does the tests' emulator."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

SOURCES = sorted(Path(__file__).parent.glob("*.cu"))


class CudaError(Exception):
    """The GPU cannot be used, or has failed."""


class Pointer(int):
    """A device address. Any other int or float is passed to a kernel in 32 bits."""


NULL = Pointer(0)
Argument = Pointer | int | float


class Format(IntEnum):
    """How values are stored; rows.cu has the same numbers."""

    F32 = 0
    F16 = 1
    BF16 = 2
    SPLIT = 3
    """Rows in FP16, followed by as many rows that hold their scaled rounding errors."""


class Memory(Protocol):
    """Device memory, which is freed with its last reference."""

    @property
    def ptr(self) -> int: ...


class Device(Protocol):
    """Copies, launches and products run in order on one stream."""

    @property
    def capability(self) -> int:
        """Such as 80 for sm_80."""

    def allocate(self, size: int) -> Memory: ...

    def pinned(self, size: int) -> NDArray[np.uint8]: ...

    def upload(self, to: int, values: NDArray[Any]) -> None: ...

    def download(self, values: NDArray[Any], source: int) -> None: ...

    def launch(
        self, kernel: str, grid: tuple[int, int], block: int, arguments: Sequence[Argument]
    ) -> None: ...

    def multiply(
        self, out: int, x: int, weight: int, shape: tuple[int, int, int], stored: Format
    ) -> None:
        """out = x weight', in FP32, for (rows, outputs, inputs). All are dense and row-major."""

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record launches and products without running them. The result replays them."""

    def wait(self) -> None: ...


def typed(arguments: Sequence[Argument]) -> tuple[np.generic, ...]:
    return tuple(
        np.uint64(a)
        if isinstance(a, Pointer)
        else np.int32(a)
        if isinstance(a, int)
        else np.float32(a)
        for a in arguments
    )
