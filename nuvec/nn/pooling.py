"""The maximum or mean of windows of channels-last arrays."""

from nuvec.frontend.array import array
from nuvec.nn.convolution import Sizes, per_axis
from nuvec.nn.module import Module
from nuvec.ops.pooling import pool


class _Pool(Module):
    _rank: int
    _combine: str

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self._kernel_size = per_axis(kernel_size, self._rank, "kernel size")
        self._stride = per_axis(kernel_size if stride is None else stride, self._rank, "stride")
        self._padding = per_axis(padding, self._rank, "padding")
        if min(*self._kernel_size, *self._stride) < 1 or min(self._padding) < 0:
            raise ValueError(f"[{type(self).__name__}] There is no window of {self._extra_repr()}.")

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def __call__(self, x: array) -> array:
        geometry = self._kernel_size, self._stride, self._padding
        return pool(x, self._combine, *geometry, type(self).__name__)


class _MaxPool(_Pool):
    _combine = "max"


class _AvgPool(_Pool):
    _combine = "mean"


class MaxPool1d(_MaxPool):
    """The maximum of windows of (batch, length, channels).

    The arguments are as for `MaxPool2d`.

    >>> nn.MaxPool1d(2)(mx.array([1.0, 4.0, 3.0, 2.0]).reshape(1, 4, 1)).flatten()
    array([4, 3], dtype=float32)
    """

    _rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of windows of (batch, height, width, channels).

    `kernel_size`, `stride` and `padding` are one number, or one for each spatial axis. The stride
    defaults to the kernel's size. An axis of length n becomes (n + 2 * padding - kernel_size) //
    stride + 1. There are no parameters.

    >>> nn.MaxPool2d(3, stride=2, padding=1)(mx.ones((8, 32, 32, 16))).shape
    (8, 16, 16, 16)
    """

    _rank = 2


class MaxPool3d(_MaxPool):
    """The maximum of windows of (batch, depth, height, width, channels).

    The arguments are as for `MaxPool2d`.
    """

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean, with padding as zeros, of windows of (batch, length, channels).

    The arguments are as for `MaxPool2d`.

    >>> nn.AvgPool1d(2, padding=1)(mx.array([2.0, 4.0, 6.0, 8.0]).reshape(1, 4, 1)).flatten()
    array([1, 5, 4], dtype=float32)
    """

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean, with padding as zeros, of windows of (batch, height, width, channels).

    The arguments are as for `MaxPool2d`.

    >>> nn.AvgPool2d(2)(mx.ones((8, 32, 32, 16))).shape
    (8, 16, 16, 16)
    """

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean, with padding as zeros, of windows of (batch, depth, height, width, channels).

    The arguments are as for `MaxPool2d`.
    """

    _rank = 3
