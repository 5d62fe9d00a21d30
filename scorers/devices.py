"""Opens the backend for a device."""

import os
from pathlib import Path
from pkgutil import resolve_name

from ..config.devices import DEVICES
from ..config.families import FAMILIES
from ..kernels.ops import Backend
from ..kernels.weights import Shelf
from ..router.wire import Assignment, Manifest
from .checkpoint import read_json
from .errors import DeviceError
from .prepared import prepared


def open_backend(assignment: Assignment) -> Backend:
    device = DEVICES[assignment.device.partition(":")[0]]
    backend: Backend = resolve_name(device.opener)(assignment)
    return backend


def cpu_backend(assignment: Assignment) -> Backend:
    passes = _int8_passes(assignment)
    return open_cpu(assignment.precision, assignment.threads, int8_passes=passes, shelf=prepared)


def npu_backend(_: Assignment) -> Backend:
    from .npu import Npu

    return Npu()


def cuda_backend(assignment: Assignment) -> Backend:
    from ..kernels.cuda import CudaError, open_cuda

    precision = assignment.precision
    if precision == "auto":  # what bears int8's rounding bears FP16's, which is finer
        precision = "fp16" if _int8_passes(assignment) else "fp32"
    try:
        return open_cuda(_number(assignment), precision)
    except CudaError as error:
        raise DeviceError(str(error)) from None


def webgpu_backend(assignment: Assignment) -> Backend:
    try:
        from .webgpu import WebGpuScorer
    except (ImportError, OSError) as error:
        missing = isinstance(error, ImportError) and error.name == "wgpu"
        cause = "is not installed" if missing else f"does not load ({error})"
        raise DeviceError(
            f'wgpu {cause}. Install the "webgpu" extra, or use --scorers cpu.'
        ) from None

    precision = "fp32" if assignment.precision == "auto" else assignment.precision
    rival = cpu_backend(assignment) if assignment.on_trial else None
    return WebGpuScorer(_number(assignment), precision, rival)


def _number(assignment: Assignment) -> int:
    return int(assignment.device.partition(":")[2] or 0)


def _int8_passes(assignment: Assignment) -> bool:
    family = FAMILIES[assignment.family]
    return family.trained and read_json(Path(assignment.folder, family.marker), Manifest).int8


def open_cpu(
    precision: str, threads: int, *, int8_passes: bool = False, shelf: Shelf | None = None
) -> Backend:
    """Opens the CPU backend. It runs fp16 and bf16 as fp32, so that it can back up a GPU."""
    forced = os.environ.get("TURNOUT_KERNELS", "").strip().lower().removeprefix("auto")
    exact_or_int8 = "int8" if precision == "int8" else "fp32"
    if forced == "numpy":
        return _numpy(exact_or_int8)
    try:
        from ..kernels import _native
        from ..kernels.cpu.native import Native
    except ImportError:
        if forced:
            raise DeviceError(
                f"TURNOUT_KERNELS={forced} needs the C extension, which was not built. "
                "Install a C compiler and reinstall Turnout, or unset the variable."
            ) from None
        return _numpy(exact_or_int8)

    paths = _native.paths(precision == "int8")
    if forced and forced not in paths:
        raise DeviceError(f"TURNOUT_KERNELS={forced}: this CPU runs {', '.join(paths)} and numpy")
    fast_int8 = [p for p in _native.paths(True) if p != "portable" and forced in ("", p)]
    if precision == "auto" and int8_passes and fast_int8:
        return Native(fast_int8[0], threads, "int8", shelf)
    return Native(forced or paths[0], threads, exact_or_int8, shelf)


def _numpy(precision: str) -> Backend:
    from ..kernels.reference import Reference

    return Reference(precision)
