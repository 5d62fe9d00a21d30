"""Seeded weights for the tiny checkpoints, so that only their shapes need committing."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file


def seeded(name: str, shape: list[int], dtype: str) -> NDArray[Any]:
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) > 1:
        values *= 1.0 if "emb" in name else 1.5 / shape[-1] ** 0.5
    else:
        values = values * 0.2 + name.endswith("weight")
    return values.astype(dtype)


def materialise(layout: Path, folder: Path) -> Path:
    """A loadable checkpoint from a folder that has tensors.json in place of its weights."""
    shutil.copytree(layout, folder, dirs_exist_ok=True)
    tensors = json.loads((layout / "tensors.json").read_text())
    weights = {name: seeded(name, shape, dtype) for name, (dtype, shape) in tensors.items()}
    save_file(weights, folder / "model.safetensors")
    return folder
