"""The derivatives of convolutions and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.lowering.convolution import Geometry
from nuvec.ops import fft
from nuvec.ops.common import Dims
from nuvec.ops.convolution import convolution


def _to_input(g: array, w: array, shape: Dims, geometry: Geometry) -> array:
    """The transposed convolution: stride and spacing change roles, as do outputs and channels."""
    stride, padding, dilation, spacing, groups = geometry
    taps = w.shape[1:-1]
    grouped = m.flip(w, range(1, w.ndim - 1)).reshape(groups, len(w) // groups, *w.shape[1:])
    weights = m.flatten(m.swapaxes(grouped, 1, -1), 0, 1)
    padding = tuple(d * (n - 1) - p for d, n, p in zip(dilation, taps, padding, strict=True))
    return convolution(
        "Convolution", g, weights, shape, Geometry(spacing, padding, dilation, stride, groups)
    )


def _convolution(g: array, out: array, inputs: Sequence[array], *params: Any) -> list[array]:
    (x, w), geometry = inputs, Geometry(*params)
    return [
        _to_input(g, w, x.shape, geometry),
        convolution("ConvolutionWeights", x, g, w.shape, geometry),
    ]


def _weights(g: array, out: array, inputs: Sequence[array], *params: Any) -> list[array]:
    (x, y), geometry = inputs, Geometry(*params)
    return [_to_input(y, g, x.shape, geometry), convolution("Convolution", x, g, y.shape, geometry)]


def _real(g: array, out: array, inputs: Sequence[array], rank: int, inverse: bool) -> list[array]:
    if not inverse:
        return [m.real(fft.unscaled(fft.resized(g, inputs[0].shape[-1:]), rank, False))]
    # Each bin that is not its own mirror stands for two.
    bins = m.arange(inputs[0].shape[-1])
    return [m.conj(fft.unscaled(g, 1, False)) * m.where(2 * bins % g.shape[-1] == 0, 1, 2)]


VJP: dict[str, Any] = {
    "Convolution": _convolution,
    "ConvolutionWeights": _weights,
    "FFT": lambda g, out, inputs, rank, inverse: [fft.unscaled(g, rank, inverse)],
    "RealFFT": _real,
}
