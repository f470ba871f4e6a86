"""Convolutions over channels-last arrays. Weights are (out channels, *kernel, in channels)."""

import math
from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.nn.init import initial_weights
from nuvec.nn.module import Module

Sizes = int | Sequence[int]


def per_axis(value: Sizes, rank: int, what: str) -> tuple[int, ...]:
    """One number for each of `rank` axes."""
    sizes = (value,) * rank if isinstance(value, int) else tuple(value)
    if len(sizes) != rank:
        raise ValueError(f"[nn] The {what} needs one number or {rank}, not {value}.")
    return sizes


class _Convolution(Module):
    _function: Any

    def _start(
        self, rank: int, inputs: int, outputs: int, kernel: Sizes, bias: bool, **settings: Any
    ) -> None:
        super().__init__()
        groups, taps = settings.get("groups", 1), per_axis(kernel, rank, "kernel size")
        if inputs % groups:
            raise ValueError(f"[nn] {inputs} input channels do not divide into {groups} groups.")
        if isinstance(settings["padding"], str):
            raise ValueError(
                f"[{type(self).__name__}] The padding is a number, not {settings['padding']!r}. "
                "With kernel_size // 2, an odd kernel keeps the size."
            )
        self.weight = initial_weights(
            (outputs, *taps, inputs // groups),
            inputs // groups * math.prod(taps),
            type(self).__name__,
        )
        if bias:
            self.bias = m.zeros(outputs)
        self._settings = " ".join(settings)
        for name, value in settings.items():
            spread = rank > 1 and name not in ("dilation", "groups")
            setattr(self, name, per_axis(value, rank, name) if spread else value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._settings.split()}

    def _extra_repr(self) -> str:
        outputs, *taps, inputs = self.weight.shape
        options = {"kernel_size": tuple(taps) if len(taps) > 1 else taps[0], **self._options()}
        listed = ", ".join(f"{name}={value}" for name, value in options.items())
        return f"{inputs * options.get('groups', 1)}, {outputs}, {listed}, bias={'bias' in self}"

    def __call__(self, x: array) -> array:
        y: array = type(self)._function(x, self["weight"], **self._options())
        return y + self["bias"] if "bias" in self else y


class Conv1d(_Convolution):
    """A convolution of (batch, length, channels).

    `weight` is (out_channels, kernel_size, in_channels / groups), and `bias` (out_channels,). The
    arguments and the output's length are as for `Conv2d`.

    >>> nn.Conv1d(4, 8, kernel_size=3)(mx.ones((2, 10, 4))).shape
    (2, 8, 8)
    """

    _function = m.conv1d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        self._start(1, in_channels, out_channels, kernel_size, bias, **steps, groups=groups)


class Conv2d(_Convolution):
    """A convolution of (batch, height, width, channels).

    `weight` is (out_channels, kernel height, kernel width, in_channels / groups), and `bias`
    (out_channels,), which starts at zero. An axis of length n becomes (n + 2 * padding - dilation *
    (kernel_size - 1) - 1) // stride + 1.

    Args:
        kernel_size: One number, or one for each spatial axis, as are the next three.
        stride: The distance between windows.
        padding: The zeros that are added on each side.
        dilation: The distance between the elements of a window.
        groups: Into how many blocks the channels fall. A block of outputs sees one block of inputs.

    >>> layer = nn.Conv2d(3, 16, kernel_size=3, stride=2, padding=1)
    >>> layer(mx.ones((8, 32, 32, 3))).shape, layer.weight.shape
    ((8, 16, 16, 16), (16, 3, 3, 3))
    """

    _function = m.conv2d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        self._start(2, in_channels, out_channels, kernel_size, bias, **steps, groups=groups)


class Conv3d(_Convolution):
    """A convolution of (batch, depth, height, width, channels).

    `weight` is (out_channels, *kernel_size, in_channels), and `bias` (out_channels,). The arguments
    and the output's lengths are as for `Conv2d`.

    >>> nn.Conv3d(1, 4, kernel_size=(1, 3, 3))(mx.ones((2, 5, 8, 8, 1))).shape
    (2, 5, 6, 6, 4)
    """

    _function = m.conv3d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        bias: bool = True,
    ) -> None:
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        self._start(3, in_channels, out_channels, kernel_size, bias, **steps)


class ConvTranspose1d(_Convolution):
    """A transposed convolution of (batch, length, channels).

    `weight` is (out_channels, kernel_size, in_channels), and `bias` (out_channels,). The arguments
    and the output's length are as for `ConvTranspose2d`.

    >>> nn.ConvTranspose1d(4, 8, kernel_size=2, stride=2)(mx.ones((2, 10, 4))).shape
    (2, 20, 8)
    """

    _function = m.conv_transpose1d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        output_padding: Sizes = 0,
        bias: bool = True,
    ) -> None:
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        self._start(
            1, in_channels, out_channels, kernel_size, bias, **steps, output_padding=output_padding
        )


class ConvTranspose2d(_Convolution):
    """A transposed convolution of (batch, height, width, channels).

    Each input pixel adds a window to the output, and the windows lie `stride` apart. Then `padding`
    is cut from each side, and `output_padding` added at the end. So an axis of length n becomes
    (n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1. `weight` is
    (out_channels, kernel height, kernel width, in_channels), and `bias` (out_channels,).

    >>> nn.ConvTranspose2d(16, 3, kernel_size=4, stride=2, padding=1)(mx.ones((1, 8, 8, 16))).shape
    (1, 16, 16, 3)
    """

    _function = m.conv_transpose2d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        output_padding: Sizes = 0,
        bias: bool = True,
    ) -> None:
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        self._start(
            2, in_channels, out_channels, kernel_size, bias, **steps, output_padding=output_padding
        )


class ConvTranspose3d(_Convolution):
    """A transposed convolution of (batch, depth, height, width, channels).

    `weight` is (out_channels, *kernel_size, in_channels), and `bias` (out_channels,). The arguments
    and the output's lengths are as for `ConvTranspose2d`.

    >>> nn.ConvTranspose3d(4, 1, kernel_size=2, stride=2)(mx.ones((1, 2, 3, 4, 4))).shape
    (1, 4, 6, 8, 1)
    """

    _function = m.conv_transpose3d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        output_padding: Sizes = 0,
        bias: bool = True,
    ) -> None:
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        self._start(
            3, in_channels, out_channels, kernel_size, bias, **steps, output_padding=output_padding
        )
