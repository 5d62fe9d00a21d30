"""The op interface on Vulkan or Metal, as WGSL shaders. Importing this package needs wgpu."""

from ..ops import Tokens
from ..selfcheck import BATCHES, check
from .adapters import adapter_at
from .backend import WebGpu
from .device import Device, failures
from .dispatches import MOST_ROWS_IN_SMALL_TILES
from .errors import TooLarge, WebGpuError

__all__ = ["TooLarge", "WebGpu", "WebGpuError", "open_webgpu"]

IN_LARGE_TILES = [Tokens([i % 50 for i in range(MOST_ROWS_IN_SMALL_TILES + 1)], (0,))]


def open_webgpu(index: int, precision: str) -> WebGpu:
    """Opens an adapter and checks it against numpy. Raises WebGpuError if it cannot be used."""
    with failures():
        backend = WebGpu(Device(adapter_at(index)), precision)
    check(backend, [*BATCHES, IN_LARGE_TILES])
    return backend
