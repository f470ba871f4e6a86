"""Convolutions of inputs shaped (batch, ..., channels) with weights (outputs, ..., channels).

With `groups`, a weight has only its group's share of the channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import promote
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.ops.arrange import flip as reversed_along
from nuvec.ops.common import Dims, Place, Shape, as_array, integers, on
from nuvec.ops.creation import zeros
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Batch, Operation, Type, apply, require


class Geometry(NamedTuple):
    """All but `groups` have one entry per spatial axis."""

    stride: Dims
    padding: Dims  # before the first pixel; what follows the last results from `lengths`
    dilation: Dims  # between the taps
    spacing: Dims  # between the input's pixels
    groups: int
    lengths: Dims  # of the result


def convolution(primitive: Primitive, x: array, other: array, geometry: Geometry) -> array:
    if not (x.size and other.size):
        return zeros(*primitive.outputs(geometry, x, other))
    return apply(primitive, [x, other], geometry)


def _check(p: Geometry, x: array, other: array, weights: Dims, result: Dims) -> None:
    require(x.dtype is other.dtype and x.dtype.kind in "fc" and 3 <= x.ndim == other.ndim <= 5)
    require({len(part) for part in (*p[:4], p.lengths)} == {x.ndim - 2})
    require(min(*p.stride, *p.dilation, *p.spacing) > 0 and weights[0] % p.groups == 0)
    require(max(map(abs, (*p.stride, *p.padding, *p.dilation, *p.spacing))) < 2**30)
    require((x.shape[-1], result[0], result[-1]) == (p.groups * weights[-1], len(x), weights[0]))


def _convolved_type(p: Geometry, x: array, w: array) -> Type:
    shape = (len(x), *p.lengths, len(w))
    _check(p, x, w, w.shape, shape)
    return shape, x.dtype


def _weights_type(p: Geometry, x: array, g: array) -> Type:
    shape = (g.shape[-1], *p.lengths, x.shape[-1] // p.groups)
    _check(p, x, g, shape, g.shape)
    return shape, x.dtype


def _to_input(g: array, w: array, x: array, p: Geometry) -> array:
    """The transposed convolution: stride and spacing change roles, as do outputs and channels."""
    grouped = m.flip(w, range(1, w.ndim - 1)).reshape(p.groups, len(w) // p.groups, *w.shape[1:])
    weights = m.flatten(m.swapaxes(grouped, 1, -1), 0, 1)
    sides = zip(p.dilation, w.shape[1:-1], p.padding, strict=True)
    padding = tuple(gap * (taps - 1) - before for gap, taps, before in sides)
    back = p._replace(stride=p.spacing, spacing=p.stride, padding=padding, lengths=x.shape[1:-1])
    return convolution(CONVOLUTION, g, weights, back)


def _convolution_vjp(op: Operation, g: array) -> list[array]:
    (x, w), p = op.inputs, op.params
    return [_to_input(g, w, x, p), convolution(WEIGHTS, x, g, p._replace(lengths=w.shape[1:-1]))]


def _weights_vjp(op: Operation, g: array) -> list[array]:
    (x, y), p = op.inputs, op.params
    return [
        _to_input(y, g, x, p),
        convolution(CONVOLUTION, x, g, p._replace(lengths=y.shape[1:-1])),
    ]


def _as_channels(a: array) -> array:
    return m.flatten(m.moveaxis(a, 0, -2), -2)


def _convolution_batch(b: Batch) -> array:
    """The batch becomes more images or, if the weights differ, more groups."""
    x, w = b.spread()
    shape = (b.size, x.shape[1], *b.params.lengths, w.shape[1])
    if not b.size:
        return zeros(shape, x.dtype)
    if not b.flags[1]:
        return b.apply([m.flatten(x, 0, 1), b.inputs[1]]).reshape(shape)
    out = b.apply([_as_channels(x), m.flatten(w, 0, 1)], groups=b.size * b.params.groups)
    return m.moveaxis(out.reshape(*shape[1:-1], b.size, shape[-1]), -2, 0)


def _weights_batch(b: Batch) -> array:
    x, g = b.spread()
    shape = (b.size, g.shape[-1], *b.params.lengths, x.shape[-1] // b.params.groups)
    if not b.size:
        return zeros(shape, x.dtype)
    inputs = [_as_channels(x), _as_channels(g)]
    return b.apply(inputs, groups=b.size * b.params.groups).reshape(shape)


# A file may hold empty operands, for which there is no kernel.
CONVOLUTION: Primitive = Primitive(
    "Convolution",
    Kind.MATMUL,
    params=Geometry,
    outputs=_convolved_type,
    vjp=_convolution_vjp,
    batch=_convolution_batch,
    rebuild=lambda p, x, w: convolution(CONVOLUTION, x, w, p),
)
# The gradient of the weights, from the input and the result's cotangent.
WEIGHTS: Primitive = Primitive(
    "ConvolutionWeights",
    params=Geometry,
    outputs=_weights_type,
    vjp=_weights_vjp,
    batch=_weights_batch,
    rebuild=lambda p, x, g: convolution(WEIGHTS, x, g, p),
)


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
            "groups. Channels must be the last axis of both."
        )
    steps = _per_axis(stride, rank, "stride", 1)
    dilation = _per_axis(kernel_dilation, rank, "dilation", 1)
    spacing = _per_axis(input_dilation, rank, "input dilation", 1)
    spare = [
        (x.shape[i + 1] - 1) * spacing[i]
        + before[i]
        + after[i]
        - (w.shape[i + 1] - 1) * dilation[i]
        for i in range(rank)
    ]
    if min(spare) < 0 or 0 in w.shape[1:-1]:
        raise ValueError(
            f"[conv] Weights {w.shape} with dilation {dilation} do not fit in input {x.shape} with "
            f"padding {before} and {after}."
        )
    if max(map(abs, (*before, *after, *steps, *dilation, *spacing))) >= 2**20:
        raise ValueError("[conv] Strides, paddings and dilations must be below 2^20.")
    lengths = tuple(n // step + 1 for n, step in zip(spare, steps, strict=True))
    w = reversed_along(w, range(1, rank + 1)) if flip else w
    geometry = Geometry(steps, before, dilation, spacing, int(groups), lengths)
    return convolution(CONVOLUTION, x.astype(dtype), w.astype(dtype), geometry)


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

    Shapes and the other arguments are as for `conv2d`, where `kernel_dilation` is called
    `dilation`.

    >>> x, w = mx.array([1.0, 2.0, 3.0]).reshape(1, 3, 1), mx.ones((1, 2, 1))
    >>> mx.conv_general(x, w, padding=([1], [0])).flatten()  # causal: only earlier inputs
    array([1, 3, 5], dtype=float32)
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
    conv.__doc__ = f"""The {rank}-d cross-correlation of an input whose channels are last.

    `input` is (batch, *lengths, channels), `weight` is (outputs, *kernel, channels / groups), and
    the result is (batch, *new lengths, outputs). The other arguments and the new lengths are as
    for `nn.Conv2d`.

    >>> mx.conv{rank}d(mx.ones({(2, *[8] * rank, 4)}), mx.ones({(5, *[3] * rank, 4)})).shape
    {(2, *[6] * rank, 5)}
    """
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
    conv.__doc__ = f"""The transpose of `conv{rank}d`: each pixel adds its weights to the output.

    The arrays have the axes that `conv{rank}d` takes. The other arguments and the new lengths are
    as for `nn.ConvTranspose2d`.

    >>> x, w = mx.ones({(2, *[8] * rank, 4)}), mx.ones({(5, *[2] * rank, 4)})
    >>> mx.conv_transpose{rank}d(x, w, stride=2).shape
    {(2, *[16] * rank, 5)}
    """
    return polymorphic(conv)


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))


def convolve(a: array, v: array, /, mode: str = "full", *, stream: Place = None) -> array:
    """The convolution of two vectors: "full", the "same" length as the longer, or only "valid".

    >>> mx.convolve(mx.array([1.0, 2.0]), mx.array([1.0, 10.0]))
    array([1, 12, 20], dtype=float32)
    """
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
