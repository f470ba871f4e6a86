"""The maximum or mean of windows of channels-last arrays."""

import math

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.nn.convolution import Sizes, per_axis
from nuvec.nn.module import Module


class _Pool(Module):
    _rank: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self._kernel_size = per_axis(kernel_size, self._rank, "kernel size")
        self._stride = per_axis(kernel_size if stride is None else stride, self._rank, "stride")
        self._padding = per_axis(padding, self._rank, "padding")
        if min(*self._kernel_size, *self._stride) < 1 or min(self._padding) < 0:
            raise ValueError(f"[{type(self).__name__}] There is no window of {self._extra_repr()}.")

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def _windows(self, x: array, filling: float) -> array:
        """A view shaped (batch, *places, *kernel, channels)."""
        if x.ndim == self._rank + 2 and any(self._padding):
            x = m.pad(
                x, [(0, 0), *((n, n) for n in self._padding), (0, 0)], constant_values=filling
            )
        spare = [n - k for n, k in zip(x.shape[1:-1], self._kernel_size, strict=False)]
        if x.ndim != self._rank + 2 or min(spare) < 0:
            raise ValueError(
                f"[{type(self).__name__}] Windows {self._kernel_size} do not fit shape {x.shape}."
            )
        places = [n // step + 1 for n, step in zip(spare, self._stride, strict=True)]
        image, *steps = (math.prod(x.shape[i + 1 :]) for i in range(x.ndim - 1))
        jumps = [a * b for a, b in zip(steps, self._stride, strict=True)]
        shape = (len(x), *places, *self._kernel_size, x.shape[-1])
        return m.as_strided(x, shape, (image, *jumps, *steps, 1))


class _MaxPool(_Pool):
    def __call__(self, x: array) -> array:
        lowest = m.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
        return m.max(self._windows(x, lowest), range(-1 - self._rank, -1))


class _AvgPool(_Pool):
    def __call__(self, x: array) -> array:
        return m.mean(self._windows(x, 0), range(-1 - self._rank, -1))


class MaxPool1d(_MaxPool):
    """The maximum of windows of (batch, length, channels)."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of windows of (batch, height, width, channels)."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The maximum of windows of (batch, depth, height, width, channels)."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean, with padding as zeros, of windows of (batch, length, channels)."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean, with padding as zeros, of windows of (batch, height, width, channels)."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean, with padding as zeros, of windows of (batch, depth, height, width, channels)."""

    _rank = 3
