"""The primitives that move elements without reading them. `shape.py` has their operations."""

import itertools
import math
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.builtin import (
    ARGUMENT,
    BROADCAST,
    RESHAPE,
    TRANSPOSE,
    Permutation,
    ToDtype,
    ToShape,
)
from nuvec.core.dtype import int64
from nuvec.core.node import Node
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend.array import array
from nuvec.ops.common import Dims, inverse, joint_shape
from nuvec.ops.primitive import (
    Batch,
    Operation,
    Type,
    like_input,
    over_leading_axes,
    require,
    zero_derivative,
)


class Axis(NamedTuple):
    axis: int


class Strided(NamedTuple):
    """In elements of the input, taken in row-major order."""

    shape: Dims
    strides: Dims
    offset: int


def _passed_on(op: Operation, g: array) -> list[array | None]:
    return [g, *[None] * (len(op.inputs) - 1)]


def _to_batched_shape(b: Batch) -> array:
    inputs = b.aligned() if b.primitive is BROADCAST else b.inputs
    return b.apply(inputs, shape=(b.size, *b.params.shape))


ARGUMENT.define(outputs=like_input, vjp=_passed_on, batch=over_leading_axes, rebuild=lambda p, a: a)
DEPENDS = Primitive(
    "Depends", Kind.IDENTITY, outputs=like_input, vjp=_passed_on, batch=over_leading_axes
)
CONTIGUOUS = Primitive(
    "Contiguous", Kind.CONTIGUOUS, outputs=like_input, vjp=_passed_on, batch=over_leading_axes
)
STOP_GRADIENT = Primitive(
    "StopGradient",
    Kind.IDENTITY,
    outputs=like_input,
    differentiable=zero_derivative,
    batch=over_leading_axes,
)


def _reshaped(p: ToShape, a: array) -> Type:
    require(math.prod(p.shape) == a.size)
    return p.shape, a.dtype


RESHAPE.define(
    outputs=_reshaped, vjp=lambda op, g: [g.reshape(op.inputs[0].shape)], batch=_to_batched_shape
)


def _broadcast(p: ToShape, a: array) -> Type:
    require(joint_shape([a.shape, p.shape], "broadcast_to") == p.shape)
    return p.shape, a.dtype


BROADCAST.define(outputs=_broadcast, vjp=_passed_on, batch=_to_batched_shape)


def _transposed(p: Permutation, a: array) -> Type:
    shape = a.shape
    require(sorted(p.axes) == list(range(len(shape))))
    return tuple(shape[axis] for axis in p.axes), a.dtype


TRANSPOSE.define(
    outputs=_transposed,
    vjp=lambda op, g: [g.transpose(inverse(op.params.axes))],
    batch=lambda b: b.apply(b.inputs, axes=(0, *(axis + 1 for axis in b.params.axes))),
)


def _viewed(p: ToDtype, a: array) -> Type:
    shape = a.shape
    if p.dtype.size == a.itemsize:
        return shape, p.dtype
    if not shape or shape[-1] * a.itemsize % p.dtype.size:
        raise ValueError(
            f"[view] The last axis of {a.dtype.name} {shape} does not divide into {p.dtype.name}."
        )
    return (*shape[:-1], shape[-1] * a.itemsize // p.dtype.size), p.dtype


def _refuse_view(node: Node) -> bool:
    raise ValueError(
        f"[grad] Cannot differentiate through a view of {node.operands[0].dtype.name} as "
        f"{node.dtype.name}: use stop_gradient."
    )


VIEW = Primitive(
    "View",
    Kind.REINTERPRET,
    ToDtype,
    outputs=_viewed,
    differentiable=_refuse_view,
    batch=over_leading_axes,
)


def _concatenated(p: Axis, *parts: array) -> Type:
    shapes, axis = [a.shape for a in parts], p.axis
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        listed = ", ".join(map(str, shapes))
        raise ValueError(f"[concatenate] Shapes {listed} differ outside axis {axis}.")
    require(0 <= axis < len(shapes[0]) and len({a.dtype for a in parts}) == 1)
    length = sum(shape[axis] for shape in shapes)
    return (*shapes[0][:axis], length, *shapes[0][axis + 1 :]), parts[0].dtype


def _split(op: Operation, g: array) -> list[array]:
    axis = op.params.axis
    return m.split(g, list(itertools.accumulate(a.shape[axis] for a in op.inputs[:-1])), axis)


def along_next_axis(b: Batch) -> array:
    return b.apply(b.spread(), axis=b.params.axis + 1)


CONCATENATE = Primitive(
    "Concatenate", Kind.CONCATENATE, Axis, outputs=_concatenated, vjp=_split, batch=along_next_axis
)


def _strided(p: Strided, a: array) -> Type:
    spans = [stride * (n - 1) for stride, n in zip(p.strides, p.shape, strict=True)]
    low, high = (p.offset + sum(pick(span, 0) for span in spans) for pick in (min, max))
    if min(p.shape, default=1) > 0 and not 0 <= low <= high < a.size:
        raise ValueError(
            f"[as_strided] Shape {p.shape} with strides {p.strides} reaches elements {low} to "
            f"{high}, but there are {a.size}."
        )
    return p.shape, a.dtype


def _scatter_back(op: Operation, g: array) -> list[array]:
    (a,), places = op.inputs, array(op.params.offset, int64)
    for n, stride in zip(g.shape, op.params.strides, strict=True):
        places = places[..., None] + m.arange(n, dtype=int64) * stride
    return [m.zeros(a.size, g.dtype).at[places].add(g).reshape(a.shape)]


def _batch_strided(b: Batch) -> array:
    step = math.prod(b.inputs[0].shape[1:])
    return b.apply(b.inputs, shape=(b.size, *b.params.shape), strides=(step, *b.params.strides))


AS_STRIDED = Primitive(
    "AsStrided", Kind.STRIDED, Strided, outputs=_strided, vjp=_scatter_back, batch=_batch_strided
)
