"""The norms over the last axis, and their gradients."""

import functools
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, float_type, on
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import (
    Operation,
    Total,
    Type,
    apply,
    by_composed_form,
    if_only_first,
    require,
)
from nuvec.ops.reduce import widened


class Norm(NamedTuple):
    """The inputs are x, and those of the weight and the bias that it has."""

    eps: float
    has_weight: bool
    has_bias: bool


class NormGradient(NamedTuple):
    """The inputs are x, the weight if it has one, the cotangent, and the addend if it has one.

    The output is x's cotangent plus the addend. With `sums` the weight's follows, and if it is
    centred the bias's.
    """

    eps: float
    has_weight: bool
    centred: bool
    has_addend: bool = False
    sums: bool = False


def _normed_type(operation: str, p: Norm, x: array, *vectors: array) -> Type:
    if not p.eps >= 0:
        raise ValueError(f"[{operation}] eps={p.eps} is not zero or positive.")
    if not x.ndim:
        raise ValueError(f"[{operation}] The input needs at least one axis.")
    for vector in vectors:
        if vector.shape != x.shape[-1:]:
            raise ValueError(
                f"[{operation}] A weight or bias of shape {vector.shape} does not fit the last "
                f"axis of shape {x.shape}."
            )
    require(len(vectors) == p.has_weight + p.has_bias and x.dtype.kind == "f")
    require(all(vector.dtype is x.dtype for vector in vectors))
    return x.shape, x.dtype


def _composed(centred: bool, p: Norm, given: array, *vectors: array) -> array:
    x = widened(given)
    if centred:
        x = x - m.mean(x, -1, True)
    x = x * m.rsqrt(m.mean(m.square(x), -1, True) + p.eps)
    x = x * vectors[0] if p.has_weight else x
    return (x + vectors[-1] if p.has_bias else x).astype(given.dtype)


def _vjp(centred: bool, op: Operation, g: array) -> list[array | Total]:
    p, addends = op.params, [] if op.earlier is None else [op.earlier]
    params = NormGradient(p.eps, p.has_weight, centred, bool(addends), any(op.active[1:]))
    found = apply(NORM_GRADIENT, [*op.inputs[: 1 + p.has_weight], g, *addends], params)
    by_x, *sums = found if params.sums else (found, None, None)
    return [Total(by_x) if addends else by_x, *sums[: p.has_weight], *sums[1 : 1 + p.has_bias]]


def _define(name: str, operation: str, centred: bool) -> Primitive:
    return Primitive(
        name,
        params=Norm,
        outputs=functools.partial(_normed_type, operation),
        vjp=functools.partial(_vjp, centred),
        batch=if_only_first,
        composed=functools.partial(_composed, centred),
    )


RMS_NORM = _define("RMSNorm", "rms_norm", False)
LAYER_NORM = _define("LayerNorm", "layer_norm", True)


def _gradient_type(p: NormGradient, *inputs: array) -> Type | list[Type]:
    count = 1 + p.has_weight
    require(len(inputs) == count + 1 + p.has_addend)
    shape, dtype = _normed_type("norm", Norm(p.eps, p.has_weight, False), *inputs[:count])
    require(all(a.shape == shape and a.dtype is dtype for a in inputs[count:]))
    return [(shape, dtype), *[(shape[-1:], dtype)] * (1 + p.centred)] if p.sums else (shape, dtype)


def _input_gradient(p: NormGradient, *inputs: array) -> array:
    """A few passes, which each read the inputs and store little."""
    x, g, (eps, has_weight, centred, *_) = inputs[0], inputs[1 + p.has_weight], p

    # `depends` makes a pass's values its own. Shared between passes, they would be stored.
    def read(a: array, after: array) -> array:
        return widened(m.depends(a, after))

    def deviation(after: array) -> array:
        return read(x, after) - mean if centred else read(x, after)

    def slope(after: array) -> array:
        return read(g, after) * weight if has_weight else read(g, after)

    weight = widened(inputs[1]) if has_weight else g
    mean = m.mean(widened(x), -1, True) if centred else x
    scale = m.rsqrt(m.mean(m.square(deviation(mean)), -1, True) + eps)
    along = m.mean(slope(scale) * deviation(scale), -1, True) * m.square(scale)
    last = m.mean(slope(along), -1, True) if centred else along
    moved = slope(last) - deviation(last) * along
    return ((moved - last if centred else moved) * scale).astype(g.dtype)


def _composed_gradient(p: NormGradient, *inputs: array) -> array | list[array]:
    x, g, by_x = inputs[0], inputs[1 + p.has_weight], _input_gradient(p, *inputs)
    by_x = inputs[-1] + by_x if p.has_addend else by_x
    if not p.sums:
        return by_x
    plain = layer_norm(x, None, None, p.eps) if p.centred else rms_norm(x, None, p.eps)
    terms = [widened(g) * plain, widened(g)][: 1 + p.centred]
    return [by_x, *(m.sum(t, tuple(range(x.ndim - 1))).astype(x.dtype) for t in terms)]


NORM_GRADIENT = Primitive(
    "NormGradient",
    params=NormGradient,
    outputs=_gradient_type,
    batch=by_composed_form,
    composed=_composed_gradient,
)


def _norm(
    primitive: Primitive, name: str, x: array, weight: array | None, bias: array | None, eps: float
) -> array:
    inputs = [as_array(x, name), *(as_array(a, name) for a in (weight, bias) if a is not None)]
    dtype = float_type(name, *(inputs if weight is not None else inputs[:1]))
    params = Norm(float(eps), weight is not None, bias is not None)
    return apply(primitive, [a.astype(dtype) for a in inputs], params)


@polymorphic
def rms_norm(x: array, weight: array | None, eps: float, *, stream: Place = None) -> array:
    """x / sqrt(mean(x²) + eps) over the last axis, times `weight`.

    `weight` is a vector as long as that axis, or None.

    >>> mx.fast.rms_norm(mx.array([1.0, 7.0]), None, eps=0.0)
    array([0.2, 1.4], dtype=float32)
    """
    with on(stream):
        return _norm(RMS_NORM, "rms_norm", x, weight, None, eps)


@polymorphic
def layer_norm(
    x: array, weight: array | None, bias: array | None, eps: float, *, stream: Place = None
) -> array:
    """(x - mean) / sqrt(variance + eps) over the last axis, times `weight`, plus `bias`.

    Each of those is a vector as long as that axis, or None.

    >>> mx.fast.layer_norm(mx.array([1.0, 5.0]), None, None, eps=0.0)
    array([-1, 1], dtype=float32)
    """
    with on(stream):
        return _norm(LAYER_NORM, "layer_norm", x, weight, bias, eps)
