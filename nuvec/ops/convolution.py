"""Convolutions of inputs shaped (batch, ..., channels) with weights (outputs, ..., channels).

With `groups`, a weight has only its group's share of the channels.
"""

from collections.abc import Sequence
from typing import Any

from nuvec.core.dtype import promote
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.convolution import Geometry
from nuvec.ops.arrange import flip as reversed_along
from nuvec.ops.common import Dims, Place, Shape, as_array, integers, on
from nuvec.ops.creation import zeros
from nuvec.ops.polymorphic import polymorphic


def convolution(name: str, x: array, other: array, shape: Dims, geometry: Geometry) -> array:
    """The primitive "Convolution" of an input and weights, or "ConvolutionWeights"."""
    if not (x.size and other.size):
        return zeros(shape, x.dtype)
    return calls.apply(Primitive(name, Kind.KERNEL, tuple(geometry)), [x, other], shape, x.dtype)


def _per_axis(given: Shape, rank: int, what: str, least: int | None) -> Dims:
    values = integers(given, "conv")
    values = values * rank if len(values) == 1 else values
    if len(values) != rank:
        raise ValueError(f"[conv] The {what} {given} does not fit {rank} spatial axes.")
    if least is not None and min(values) < least:
        raise ValueError(f"[conv] The {what} must be at least {least}, not {given}.")
    return values


def _convolved(
    x: array,
    w: array,
    stride: Shape,
    before: Dims,
    after: Dims,
    kernel_dilation: Shape,
    input_dilation: Shape,
    groups: int,
    flip: bool,
) -> array:
    """Here the padding counts pixels of the dilated input."""
    rank, dtype = x.ndim - 2, promote(x.dtype, w.dtype)
    if not 1 <= rank <= 3 or w.ndim != x.ndim or dtype.kind not in "fc":
        raise ValueError(
            f"[conv] Needs floats with 3 to 5 axes each, not an input of {x.dtype.name} {x.shape} "
            f"and weights of {w.dtype.name} {w.shape}."
        )
    if groups < 1 or x.shape[-1] != groups * w.shape[-1] or w.shape[0] % groups:
        raise ValueError(
            f"[conv] The channels of input {x.shape} and weights {w.shape} do not fit {groups} "
            "groups."
        )
    steps = _per_axis(stride, rank, "stride", 1)
    dilation = _per_axis(kernel_dilation, rank, "dilation", 1)
    spacing = _per_axis(input_dilation, rank, "input dilation", 1)
    room = [
        (x.shape[i + 1] - 1) * spacing[i]
        + before[i]
        + after[i]
        - (w.shape[i + 1] - 1) * dilation[i]
        for i in range(rank)
    ]
    if min(room) < 0 or 0 in w.shape[1:-1]:
        raise ValueError(
            f"[conv] Weights {w.shape} with dilation {dilation} do not fit in input {x.shape} with "
            f"padding {before} and {after}."
        )
    if max(map(abs, (*before, *after, *steps, *dilation, *spacing))) >= 2**20:
        raise ValueError("[conv] Strides, paddings and dilations must be below 2^20.")
    shape = (len(x), *(n // step + 1 for n, step in zip(room, steps, strict=True)), len(w))
    w = reversed_along(w, range(1, rank + 1)) if flip else w
    geometry = Geometry(steps, before, dilation, spacing, int(groups))
    return convolution("Convolution", x.astype(dtype), w.astype(dtype), shape, geometry)


@polymorphic
def conv_general(
    input: array,
    weight: array,
    /,
    stride: Shape = 1,
    padding: Shape | tuple[Sequence[int], Sequence[int]] = 0,
    kernel_dilation: Shape = 1,
    input_dilation: Shape = 1,
    groups: int = 1,
    flip: bool = False,
    *,
    stream: Place = None,
) -> array:
    """A cross-correlation over 1 to 3 spatial axes; with `flip`, a true convolution.

    `padding` may be a pair of lists, for before and after, and where it is negative, removes
    pixels of the input.
    `input_dilation` puts zeros between the input's pixels.
    """
    x, w = as_array(input, "conv"), as_array(weight, "conv")
    rank = max(x.ndim - 2, 1)
    paired = (
        isinstance(padding, Sequence) and len(padding) == 2 and isinstance(padding[0], Sequence)
    )
    sides: Any = padding if paired else (padding, padding)
    before, after = (_per_axis(side, rank, "padding", None) for side in sides)
    with on(stream):
        if x.ndim > 2:
            x = x[
                :,
                *(slice(max(-i, 0), min(j, 0) or None) for i, j in zip(before, after, strict=True)),
            ]
        before, after = (tuple(max(n, 0) for n in side) for side in (before, after))
        return _convolved(
            x, w, stride, before, after, kernel_dilation, input_dilation, groups, flip
        )


def _check_rank(x: array, w: array, rank: int, name: str) -> None:
    if as_array(x, name).ndim != rank + 2 or as_array(w, name).ndim != rank + 2:
        raise ValueError(
            f"[{name}] Needs {rank + 2} axes each, not shapes {x.shape} and {w.shape}."
        )


def _forward(rank: int) -> Any:
    def conv(
        input: array,
        weight: array,
        /,
        stride: Shape = 1,
        padding: Shape = 0,
        dilation: Shape = 1,
        groups: int = 1,
        *,
        stream: Place = None,
    ) -> array:
        _check_rank(input, weight, rank, conv.__name__)
        padding = _per_axis(padding, rank, "padding", None)
        return conv_general(input, weight, stride, padding, dilation, 1, groups, stream=stream)

    conv.__name__ = conv.__qualname__ = f"conv{rank}d"
    conv.__doc__ = f"The cross-correlation over {rank} of (batch, ..., channels)'s middle axes."
    return polymorphic(conv)


def _transposed(rank: int) -> Any:
    def conv(
        input: array,
        weight: array,
        /,
        stride: Shape = 1,
        padding: Shape = 0,
        dilation: Shape = 1,
        output_padding: Shape = 0,
        groups: int = 1,
        *,
        stream: Place = None,
    ) -> array:
        _check_rank(input, weight, rank, conv.__name__)
        gaps, cut = (
            _per_axis(dilation, rank, "dilation", 1),
            _per_axis(padding, rank, "padding", None),
        )
        extra = _per_axis(output_padding, rank, "output padding", None)
        before = tuple(gaps[i] * (weight.shape[i + 1] - 1) - cut[i] for i in range(rank))
        after = tuple(before[i] + extra[i] for i in range(rank))
        with on(stream):
            return _convolved(input, weight, 1, before, after, gaps, stride, groups, True)

    conv.__name__ = conv.__qualname__ = f"conv_transpose{rank}d"
    conv.__doc__ = (
        f"The transpose of `conv{rank}d`: each pixel adds its weights to the output, `stride` "
        "apart."
    )
    return polymorphic(conv)


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))


def convolve(a: array, v: array, /, mode: str = "full", *, stream: Place = None) -> array:
    """The convolution of two vectors: "full", the "same" length as the longer, or only "valid"."""
    a, v = sorted((as_array(a, "convolve"), as_array(v, "convolve")), key=lambda x: -x.size)
    if (a.ndim, v.ndim) != (1, 1) or not v.size or mode not in ("full", "same", "valid"):
        raise ValueError(
            f'[convolve] Needs two vectors and the mode "full", "same" or "valid", not shapes '
            f"{a.shape} and {v.shape} and {mode!r}."
        )
    n = len(v) - 1
    before, after = {"full": (n, n), "same": (n - n // 2, n // 2), "valid": (0, 0)}[mode]
    with on(stream):
        return conv_general(a[None, :, None], v[None, :, None], 1, ([before], [after]), flip=True)[
            0, :, 0
        ]
