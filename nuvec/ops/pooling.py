"""Pooling: the maximum or the mean of windows of a channels-last array, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import float32, uint16
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.common import Dims
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Batch, Operation, Type, apply, require
from nuvec.ops.reduce import widened


class Pool(NamedTuple):
    """Over (batch, depth, height, width, channels). Padding counts as 0 in a mean."""

    mode: Literal["max", "mean"]
    window: Dims
    stride: Dims
    padding: Dims
    lengths: Dims  # of the image


def _pooled_shape(p: Pool, batch: int, channels: int) -> Dims:
    require(len(p.lengths) == 3 and min(*p.window, *p.stride) > 0 <= min(p.padding))
    require(max(*p.window, *p.stride, *p.padding) < 2**31)
    sides = list(zip(p.lengths, p.padding, p.window, p.stride, strict=True))
    require(all(n + 2 * pad >= window for n, pad, window, _ in sides))
    return batch, *((n + 2 * pad - window) // step + 1 for n, pad, window, step in sides), channels


def _types(p: Pool, x: array) -> list[Type]:
    """For a maximum, a residual counts the pixels of each window that reach it."""
    require(x.shape[1:-1] == p.lengths)
    shape = _pooled_shape(p, len(x), x.shape[-1])
    if p.mode == "max":
        return [(shape, x.dtype), (shape, uint16)]
    return [(shape, x.dtype if x.dtype.kind in "fc" else float32)]


_WINDOW = (4, 5, 6)


def _windows(p: Pool, x: array, filling: float) -> array:
    """A view shaped (batch, 3 axes of places, 3 of the window, channels)."""
    batch, *places, channels = _pooled_shape(p, len(x), x.shape[-1])
    if any(p.padding):
        x = m.pad(x, [(0, 0), *((n, n) for n in p.padding), (0, 0)], constant_values=filling)
    image, *steps = (math.prod(x.shape[axis:]) for axis in range(1, 5))
    jumps = [step * stride for step, stride in zip(steps, p.stride, strict=True)]
    return m.as_strided(x, (batch, *places, *p.window, channels), (image, *jumps, *steps, 1))


def _reach(p: Pool, x: array, pooled: array) -> array:
    """For each place in each window, whether it has the maximum."""
    return _windows(p, x, _lowest(x)) == m.expand_dims(pooled, _WINDOW)


def _lowest(x: array) -> float:
    return m.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf


def _composed(p: Pool, x: array) -> list[array]:
    if p.mode == "mean":
        return [m.mean(_windows(p, x, 0), _WINDOW)]
    pooled = m.max(_windows(p, x, _lowest(x)), _WINDOW)
    return [pooled, m.sum(_reach(p, x, pooled), _WINDOW).astype(uint16)]


def _vjp(op: Operation, cotangents: Sequence[array]) -> list[array]:
    """The pixels that tie for a maximum share its cotangent."""
    residuals = [*op.inputs, *op.out] if op.params.mode == "max" else []
    return [apply(POOL_GRADIENT, [cotangents[0], *residuals], op.params)]


def _batch(b: Batch) -> Any:
    """The batch becomes more images."""
    inputs = b.spread()
    found = b.apply([m.flatten(a, 0, 1) for a in inputs])
    outer = inputs[0].shape[:2]
    if isinstance(found, list):
        return [m.unflatten(a, 0, outer) for a in found]
    return m.unflatten(found, 0, outer)


POOL = Primitive("Pool", params=Pool, outputs=_types, vjp=_vjp, batch=_batch, composed=_composed)


def _gradient_type(p: Pool, g: array, *residuals: array) -> Type:
    require(
        g.shape == _pooled_shape(p, len(g), g.shape[-1]) and g.dtype.kind == "f" and g.itemsize <= 4
    )
    image = (len(g), *p.lengths, g.shape[-1]), g.dtype
    expected = [image, (g.shape, g.dtype), (g.shape, uint16)] if p.mode == "max" else []
    require([(a.shape, a.dtype) for a in residuals] == expected)
    return image


def _gradient_vjp(op: Operation, t: array) -> list[array | None]:
    """It is linear in the cotangent, and its transpose is the forward rule of pooling."""
    if op.params.mode == "mean":
        return apply(POOL, [t], op.params)
    _, x, pooled, ties = op.inputs
    chosen = m.where(_reach(op.params, x, pooled), _windows(op.params, t, 0), 0)
    return [m.sum(widened(chosen), _WINDOW) / m.maximum(ties, 1), None, None, None]


# Its inputs are the cotangent and, for a maximum, the image and both outputs of `POOL`.
POOL_GRADIENT = Primitive(
    "PoolGradient", params=Pool, outputs=_gradient_type, vjp=_gradient_vjp, batch=_batch
)


@polymorphic
def pool(x: array, mode: Any, window: Dims, stride: Dims, padding: Dims, name: str) -> array:
    """Over as many spatial axes as the window has. `name` is for messages."""
    rank, lengths = len(window), x.shape[1:-1]
    spare = [n + 2 * pad - w for n, pad, w in zip(lengths, padding, window, strict=False)]
    if x.ndim != rank + 2 or min(spare) < 0:
        raise ValueError(
            f"[{name}] Windows {window} do not fit shape {x.shape} with padding {padding}."
        )
    ones, zeros = (1,) * (3 - rank), (0,) * (3 - rank)
    params = Pool(mode, (*ones, *window), (*ones, *stride), (*zeros, *padding), ones + lengths)
    pooled = apply(POOL, [x.reshape(len(x), *params.lengths, x.shape[-1])], params)[0]
    return pooled.reshape(len(x), *pooled.shape[4 - rank :])
