"""Reads a GGUF file's metadata and tensors. An error names the file and the tensor."""

from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from ..kernels.weights import Stored
from .checkpoint import CheckpointError

try:
    import gguf
except ImportError:
    raise ImportError(
        'a GGUF model needs the "gguf" extra: in the checkout, pip install ".[gguf]"'
    ) from None

T = TypeVar("T")

Type = gguf.GGMLQuantizationType
SUPPORTED = (Type.F32, Type.F16, Type.Q8_0)


class ArrayReader(gguf.GGUFReader):
    """Holds the file as a plain array, which is faster than a memmap to slice for each token."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, np.asarray(value) if isinstance(value, np.memmap) else value)


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._reader = ArrayReader(path)
        except (OSError, ValueError, LookupError, OverflowError) as error:
            raise self.error(f"it is damaged or cut short: {error}") from None
        self._tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        self.shapes = {name: _shape(tensor) for name, tensor in self._tensors.items()}
        """Each tensor's shape, rows first, without the axes of size 1 that pad it to four."""

    def field(self, key: str, kind: type[T]) -> T:
        if (field := self._reader.get_field(key)) is None:
            raise self.error(f"it has no {key}")
        try:
            return msgspec.convert(field.contents(), kind)
        except (ValueError, msgspec.MsgspecError) as error:
            raise self.error(f"{key}: {error}") from None

    def check_type(self, name: str) -> None:
        if (kind := self._tensors[name].tensor_type) not in SUPPORTED:
            raise self.error(f"tensor {name} is {kind.name}; F32, F16 and Q8_0 are supported")

    def read(self, name: str) -> Stored:
        """Q8_0 comes as float32, which holds its values exactly."""
        tensor = self._tensors[name]
        values = tensor.data
        if tensor.tensor_type == Type.Q8_0:
            values = gguf.dequantize(values, Type.Q8_0)
        if not np.isfinite(values).all():
            raise self.error(f"tensor {name} holds NaN or infinite values")
        return values.reshape(self.shapes[name])

    def error(self, problem: str) -> CheckpointError:
        return CheckpointError(f"{self.path}: {problem}")


def _shape(tensor: gguf.ReaderTensor) -> tuple[int, ...]:
    sizes = tensor.shape.tolist()
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes.pop()
    return tuple(reversed(sizes))
