"""Reads a checkpoint's files. The error for a damaged one names the file and the tensor.

safetensors' own numpy loader cannot read BF16 and would hold every tensor at once.
"""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np

from ..kernels.weights import BF16, Bytes, Floats, Matrix, Norm, Stored, Traced, widen
from .prepared import FileStamp, prepared

if TYPE_CHECKING:
    from tokenizers import Tokenizer

T = TypeVar("T")

DTYPES: dict[str, np.dtype[Any]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": BF16}
EXPONENT_BITS = {"F32": 0x7F800000, "F16": 0x7C00, "BF16": 0x7F80}
MAX_HEADER_BYTES = 100 << 20
CHUNK = 1 << 18
WARMED_TABLE_BYTES = range(1 << 20, 150 << 20)
WARM_AFTER_S = 1.0


class CheckpointError(Exception):
    """A model's files are missing, damaged or not supported."""


def read_json(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except OSError as error:
        raise CheckpointError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.MsgspecError) as error:
        raise CheckpointError(f"{path}: {error}") from None


def read_tokenizer(path: Path, **changes: Any) -> "Tokenizer":
    """The tokenizer in a file, with no padding or truncation, and with any fields replaced."""
    from tokenizers import Tokenizer

    fields = read_json(path, dict[str, msgspec.Raw]) | {"padding": None, "truncation": None}
    try:
        tokenizer: Tokenizer = Tokenizer.from_buffer(msgspec.json.encode(fields | changes))
    except Exception as error:  # the library raises nothing narrower
        raise CheckpointError(f"{path}: not a tokenizer: {error}") from None
    return tokenizer


class Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class Weights(ABC):
    """A model's tensors by name. Names and shapes are checked when asked for, values when read."""

    contents: FileStamp | None = None
    """The file, if the values depend on nothing else."""

    def __init__(self, path: Path, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.path, self._shapes = path, shapes

    def __contains__(self, name: str) -> bool:
        return name in self._shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self._shapes:
            raise self._error(f"tensor {name} is missing")
        return self._shapes[name]

    def refuse(self, *prefixes: str) -> None:
        """Refuses tensors with these prefixes, which mean that the checkpoint is another model."""
        for name in self._shapes:
            if name.startswith(prefixes):
                raise self._error(f"tensor {name} is not part of the configured model")

    def floats(self, name: str, *shape: int) -> Floats:
        self._expect(name, shape)
        return widen(self._read(name))

    def norm(self, name: str, width: int, eps: float, *, bias: bool = True) -> Norm:
        shift = self.floats(f"{name}.bias", width) if bias else np.zeros(width, np.float32)
        return Norm(self.floats(f"{name}.weight", width), shift, eps)

    def matrix(
        self, name: str, outputs: int, inputs: int, *, bias: bool = True, exact: bool = False
    ) -> Matrix:
        """The linear layer whose tensors are `name` + "weight" and `name` + "bias"."""
        self._expect(f"{name}weight", (outputs, inputs))
        offset = self.floats(f"{name}bias", outputs) if bias else None
        read = Traced(partial(self._read, f"{name}weight"), self.contents, f"{name}weight")
        return Matrix((outputs, inputs), read, offset, exact)

    def table(self, name: str, rows: int, width: int) -> Stored:
        """An embedding table."""
        self._expect(name, (rows, width))
        return self._read(name)

    @abstractmethod
    def _read(self, name: str) -> Stored: ...

    def _expect(self, name: str, shape: tuple[int, ...]) -> None:
        if (found := self.shape(name)) != shape:
            raise self._error(f"tensor {name} has shape {list(found)}, not {list(shape)}")

    def _error(self, problem: str | None) -> CheckpointError:
        return CheckpointError(f"{self.path}: {problem}")


class Checkpoint(Weights):
    """A safetensors file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.contents = FileStamp(path)
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                length = int.from_bytes(file.read(8), "little")
                if not 0 < length <= min(size - 8, MAX_HEADER_BYTES):
                    raise self._error("not a safetensors file, or cut short in its header")
                header = msgspec.json.decode(file.read(length), type=dict[str, Any])
        except OSError as error:
            raise self._error(error.strerror) from None
        except (ValueError, msgspec.MsgspecError) as error:
            raise self._error(f"its header is damaged: {error}") from None
        header.pop("__metadata__", None)
        self._start = 8 + length
        self._entries = {name: self._entry(name, fields) for name, fields in header.items()}
        self._check_ranges(size - self._start)
        super().__init__(path, {name: entry.shape for name, entry in self._entries.items()})

    def table(self, name: str, rows: int, width: int) -> Stored:
        """An embedding table, mapped, so that only the rows that are used take memory."""
        self._expect(name, (rows, width))
        entry = self._entries[name]
        dtype, begin = DTYPES[entry.dtype], self._start + entry.data_offsets[0]

        def chunks() -> Iterator[Stored]:
            with self.path.open("rb") as file:
                file.seek(begin)
                for done in range(0, rows * width, CHUNK):
                    yield np.fromfile(file, dtype, min(CHUNK, rows * width - done))

        def check() -> Bytes:
            for values in chunks():
                self._check_finite(name, values)
            return np.empty(0, np.uint8)

        prepared("finite", (self.contents, name), check)
        table = np.memmap(self.path, dtype, "r", begin, (rows, width))
        if table.nbytes in WARMED_TABLE_BYTES:
            _warm(chunks())
        return table if table.flags.aligned else np.array(table)

    def _read(self, name: str) -> Stored:
        entry = self._entries[name]
        offset, count = self._start + entry.data_offsets[0], math.prod(entry.shape)
        values = np.fromfile(self.path, DTYPES[entry.dtype], count, offset=offset)
        for done in range(0, count, CHUNK):
            self._check_finite(name, values[done : done + CHUNK])
        return values.reshape(entry.shape)

    def _check_finite(self, name: str, values: Stored) -> None:
        exponent = EXPONENT_BITS[self._entries[name].dtype]
        if (values.view(f"u{values.itemsize}") & exponent).max() == exponent:
            raise self._error(f"tensor {name} holds NaN or infinite values")

    def _expect(self, name: str, shape: tuple[int, ...]) -> None:
        super()._expect(name, shape)
        if (dtype := self._entries[name].dtype) not in DTYPES:
            raise self._error(f"tensor {name} is {dtype}; F32, F16 and BF16 are supported")

    def _entry(self, name: str, fields: object) -> Entry:
        try:
            return msgspec.convert(fields, Entry)
        except msgspec.ValidationError as error:
            raise self._error(f"the header of tensor {name} is damaged: {error}") from None

    def _check_ranges(self, size: int) -> None:
        taken = 0
        for name, entry in sorted(self._entries.items(), key=lambda item: item[1].data_offsets):
            begin, end = entry.data_offsets
            dtype = DTYPES.get(entry.dtype)
            if not taken <= begin <= end:
                raise self._error(f"tensor {name} overlaps another's bytes")
            if dtype is not None and end - begin != math.prod(entry.shape) * dtype.itemsize:
                raise self._error(f"tensor {name} has {end - begin} bytes, which is not its size")
            if end > size:
                raise self._error(f"the file is cut short: tensor {name} runs past its end")
            taken = end


def _warm(chunks: Iterator[Stored]) -> None:
    """Reads a table into the page cache once the start is over, so that no row waits for a disk."""

    def read() -> None:
        with suppress(OSError):
            for _ in chunks:
                pass

    timer = threading.Timer(WARM_AFTER_S, read)
    timer.daemon = True
    timer.start()
