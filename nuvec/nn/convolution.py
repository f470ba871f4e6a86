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
    """A convolution of (batch, length, channels)."""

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
    """A convolution of (batch, height, width, channels)."""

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
    """A convolution of (batch, depth, height, width, channels)."""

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
    """A transposed convolution of (batch, length, channels)."""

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
    """A transposed convolution of (batch, height, width, channels)."""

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
    """A transposed convolution of (batch, depth, height, width, channels)."""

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
