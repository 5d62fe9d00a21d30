"""The native int8 product in numpy: the same arithmetic, to test against. See csrc/quantise.h."""

import numpy as np

from .weights import Floats

BLOCK = 64
GROUP = 256


def rotate(x: Floats) -> Floats:
    """The unscaled Hadamard transform of each BLOCK of a row, after padding with zeros."""
    x = np.pad(x, ((0, 0), (0, -x.shape[1] % BLOCK)))
    distance = 1
    while distance < BLOCK:
        pairs = x.reshape(-1, 2, distance)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
        distance *= 2
    return x


def quantise(x: Floats, paired: bool = False) -> tuple[Floats, Floats]:
    """Rounds each row to whole numbers from -127 to 127, and also returns the rows' scales.

    If `paired`, each pair of neighbours also sums to at most 128 in magnitude, as AVX2 needs.
    """
    bounded = np.hstack([x, x[:, ::2] + x[:, 1::2]]) if paired else x
    peak = np.abs(bounded).max(axis=1, keepdims=True, initial=1e-30)
    return np.rint(x * (127 / peak)), np.divide(peak, 127, dtype=np.float32)


class Product:
    """x W', with a scale for each row of W and for each GROUP of a row of x."""

    def __init__(self, weight: Floats, paired: bool = False) -> None:
        self._paired = paired
        self._levels, scale = quantise(rotate(weight))
        self._scale = scale.T / BLOCK

    def __call__(self, x: Floats) -> Floats:
        x = rotate(x)
        y = np.zeros((len(x), len(self._levels)), np.float32)
        for start in range(0, x.shape[1], GROUP):
            levels, scale = quantise(x[:, start : start + GROUP], self._paired)
            # Exact in float32: a group's sum stays below 2 ** 24.
            y += levels @ self._levels[:, start : start + GROUP].T * scale
        return np.asarray(y * self._scale, np.float32)
