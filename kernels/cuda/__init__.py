"""The op interface on an NVIDIA GPU: RawKernels for the fused ops, cuBLAS for the products."""

from ..selfcheck import check
from .backend import Cuda
from .device import CudaError

__all__ = ["Cuda", "CudaError", "open_cuda"]


def open_cuda(index: int, precision: str) -> Cuda:
    """Opens a GPU and checks it against numpy. Raises CudaError if it cannot be used."""
    try:
        from .cupy_device import CupyDevice
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        raise CudaError(
            f'CuPy {cause}. Install the "cuda12" or "cuda13" extra, or use --scorers cpu.'
        ) from None
    backend = Cuda(CupyDevice(index), precision)
    check(backend)
    return backend
