"""Cross entropy over classes. The loss and its derivative are one pass over the logits each."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.builtin import MATMUL
from nuvec.core.device import gpu
from nuvec.core.dtype import float32, int64, promote
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, float_type, on
from nuvec.ops.indexing import positions_of
from nuvec.ops.matmuls import ADDMM
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Operation, Type, apply, over_leading_axes, require
from nuvec.ops.reduce import shifted_total, widened

LARGE_LOGITS, _CHUNK = 1 << 24, 8


class Classes(NamedTuple):
    classes: int  # the logits may have further columns, which are padding


def _types(p: Classes, logits: array, targets: array) -> list[Type]:
    """The loss, and the residuals: a shift, the sum of exp(logits - shift), the target's class."""
    require(
        logits.ndim and 0 < p.classes <= logits.shape[-1] and targets.shape == logits.shape[:-1]
    )
    require(logits.dtype.kind == "f" and targets.dtype.kind in "ui" and targets.itemsize >= 4)
    return [*[(targets.shape, promote(logits.dtype, float32))] * 3, (targets.shape, int64)]


def classes_of(targets: array, classes: int) -> array:
    """As indices. A negative target is padding, not one from the end, so it is put out of range."""
    return m.where(targets < 0, classes, targets) if targets.dtype.kind == "i" else targets


def _composed(p: Classes, logits: array, targets: array) -> list[array]:
    logits = logits[..., : p.classes]
    labels = m.arange(p.classes, dtype=int64)[classes_of(targets, p.classes)]
    shift, total = (a[..., 0] for a in shifted_total(logits, (logits.ndim - 1,)))
    chosen = widened(m.take_along_axis(logits, labels[..., None], -1)[..., 0])
    return [m.log(total) + (shift - chosen), shift, total, labels]


def _vjp(op: Operation, cotangents: Sequence[array | None]) -> list[array | None]:
    """The shift is a constant. The total has a cotangent only in a derivative of higher order."""
    logits, (loss, shift, total, labels) = op.inputs[0], (a[..., None] for a in op.out)
    g, by_total = (None if c is None else c[..., None] for c in cotangents[0:3:2])
    g = m.zeros_like(loss) if g is None else g
    scale, at_target = g / total, g * m.expm1(-loss)
    if by_total is not None:
        scale, at_target = scale + by_total, at_target + by_total * total * m.exp(-loss)
    slopes = (m.exp(widened(logits) - shift) * scale).astype(logits.dtype)
    slopes = m.put_along_axis(slopes, labels, at_target, -1)
    classes = op.params.classes
    return [slopes.at[..., classes:].set(0) if logits.shape[-1] > classes else slopes, None]


CROSS_ENTROPY = Primitive(
    "CrossEntropy",
    params=Classes,
    fallible=True,
    outputs=_types,
    vjp=_vjp,
    batch=over_leading_axes,
    composed=_composed,
)


def _with_aligned_rows(logits: array) -> array:
    """Large logits that a transform has seen come from a matmul, again with padded weights.

    A GPU's fast GEMMs need aligned rows, and would copy the logits once and their cotangent twice.
    """
    node, extra = calls.node_of(logits), -logits.shape[-1] % _CHUNK
    wanted = extra and logits.itemsize == 2 and logits.size >= LARGE_LOGITS
    if not (wanted and calls.is_traced(logits) and node.primitive in (MATMUL, ADDMM)):
        return logits
    x, weight, *bias = map(calls.array_of, node.operands)
    is_linear = weight.ndim == 2 and all(b.shape == weight.shape[1:] for b in bias)
    if node.stream.device.type != gpu or not is_linear:
        return logits

    def padded(a: array) -> array:
        return m.concatenate([a, m.broadcast_to(array(0, a.dtype), (extra, *a.shape[1:]))])

    with on(node.stream):
        weight = padded(weight.T).T
        return m.addmm(padded(bias[0]), x, weight) if bias else x @ weight


def before_widening(logits: array) -> array:
    """The half-precision array that is still to be cast to `logits`, or else `logits`."""
    node = calls.node_of(logits)
    has_inputs = calls.is_traced(logits) or not node.evaluated
    if has_inputs and logits.dtype is float32 and node.primitive.name == "AsType":
        source = calls.array_of(node.operands[0])
        return source if source.dtype.kind == "f" and source.itemsize == 2 else logits
    return logits


def is_kept(targets: array, ignore_index: int) -> array:
    if not -(2**63) <= operator.index(ignore_index) < 2**63:
        raise ValueError(f"[cross_entropy] ignore_index={ignore_index!r} is no 64-bit integer.")
    return targets.astype(int64) != int(ignore_index)


def loss_and_logsumexp(logits: array, targets: array) -> tuple[array, array]:
    """Both come from one pass, and so do their derivatives."""
    inputs = [_with_aligned_rows(logits), positions_of(targets, "cross_entropy")]
    loss, shift, total, _ = apply(CROSS_ENTROPY, inputs, Classes(logits.shape[-1]))
    return loss, m.log(total) + shift


@polymorphic
def cross_entropy(
    logits: array, targets: array, *, ignore_index: int | None = None, stream: Place = None
) -> array:
    """-log(softmax(logits))[target] over the last axis, in at least float32.

    `targets` are integers, in the shape of `logits` without that axis, which is the result's. A row
    whose target is `ignore_index` has no loss and no gradient.

    >>> mx.fast.cross_entropy(mx.zeros((1, 4)), mx.array([2])).round(3)  # log(4)
    array([1.386], dtype=float32)
    """
    logits, targets = as_array(logits, "cross_entropy"), as_array(targets, "cross_entropy")
    float_type("cross_entropy", logits)
    if not logits.ndim or targets.shape != logits.shape[:-1] or targets.dtype.kind not in "ui":
        raise ValueError(
            f"[cross_entropy] Logits of shape {logits.shape} need an integer for each row, not "
            f"{targets.dtype.name} {targets.shape}."
        )
    if not logits.shape[-1]:
        raise ValueError(f"[cross_entropy] Logits of shape {logits.shape} have no classes.")
    with on(stream):
        if ignore_index is None:
            return loss_and_logsumexp(logits, targets)[0]
        kept = is_kept(targets, ignore_index)
        return m.where(kept, cross_entropy(logits, m.where(kept, targets, 0)), 0)
