"""A cuBLAS handle of our own, because CuPy refuses its cuBLAS calls during stream capture."""

from ctypes import POINTER, byref, c_float, c_int, c_size_t, c_void_p
from typing import Any

from .device import CudaError, Format

CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_PEDANTIC": 69,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
    "CUDA_R_32F": 0,
    "CUDA_R_16F": 2,
    "CUDA_R_16BF": 14,
}
_MATRIX = (c_void_p, c_int, c_int)  # address, type, leading dimension
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasCreate_v2": (POINTER(c_void_p),),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasGemmEx": (
        c_void_p,
        *[c_int] * 5,
        c_void_p,
        *_MATRIX,
        *_MATRIX,
        c_void_p,
        *_MATRIX,
        c_int,
        c_int,
    ),
}
WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper

_TYPES = {Format.F32: "CUDA_R_32F", Format.F16: "CUDA_R_16F", Format.BF16: "CUDA_R_16BF"}


class Cublas:
    def __init__(self, library: Any, stream: int, workspace: int) -> None:
        self._library = library
        for name, types in SIGNATURES.items():
            function = getattr(library, name)
            function.argtypes, function.restype = types, c_int
        self._handle = c_void_p()
        self._one, self._zero = c_float(1), c_float(0)
        self._call("cublasCreate_v2", byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, stream)  # first: it resets the workspace
        self._call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)
        mode = CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
        self._call("cublasSetMathMode", self._handle, mode)

    def multiply(
        self, out: int, x: int, weight: int, shape: tuple[int, int, int], stored: Format
    ) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: out' = weight x'."""
        rows, outputs, inputs = shape
        kind = CONSTANTS[_TYPES[stored]]
        compute = "CUBLAS_COMPUTE_32F_PEDANTIC" if stored is Format.F32 else "CUBLAS_COMPUTE_32F"
        self._call(
            "cublasGemmEx",
            *(self._handle, CONSTANTS["CUBLAS_OP_T"], CONSTANTS["CUBLAS_OP_N"]),
            *(outputs, rows, inputs),
            *(byref(self._one), weight, kind, inputs),
            *(x, kind, inputs),
            *(byref(self._zero), out, CONSTANTS["CUDA_R_32F"], outputs),
            *(CONSTANTS[compute], CONSTANTS["CUBLAS_GEMM_DEFAULT"]),
        )

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CudaError(f"{name} failed with cuBLAS status {status}")
