"""The rules of the element-wise primitives, from their rows in `base/elementwise.py`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.base.elementwise import OPS, Op
from nuvec.core.builtin import ELEMENTWISE
from nuvec.core.dtype import bool_
from nuvec.core.node import Node
from nuvec.frontend.array import array
from nuvec.ops.common import joint_shape
from nuvec.ops.primitive import Batch, Operation, Type, require, zero_derivative
from nuvec.ops.reduce import is_16_bit_float, widened

# The rules that would round on the way.
_SEVERAL_STEPS = {"Power", *(name for name, op in OPS.items() if op.promotion == "float")} - {
    "Exp",
    "Log",
    "Sqrt",
}


class _Linear(NamedTuple):
    """A real-linear map and its transpose, as functions of a vector, the output and the operand."""

    jvp: Callable[[array, array, array], array]
    vjp: Callable[[array, array, array], array]


def _direction(out: array, a: array) -> array:
    return m.conj(a) / m.where(out == 0, 1, out)


# What these operations use in place of the table's derivative, for a complex operand.
_NOT_HOLOMORPHIC = {
    "Conjugate": _Linear(lambda t, out, a: m.conj(t), lambda g, out, a: m.conj(g)),
    "Imag": _Linear(lambda t, out, a: m.imag(t), lambda g, out, a: m.real(g).astype(a.dtype) * -1j),
    "Abs": _Linear(
        lambda t, out, a: m.real(t * _direction(out, a)),
        lambda g, out, a: m.real(g) * _direction(out, a),
    ),
}


def _outputs(row: Op, p: Any, *inputs: array) -> Type:
    values, dtype = inputs[row.name == "Select" :], inputs[-1].dtype
    require(len(inputs) == row.arity and row.expression(dtype.kind))
    require({a.dtype for a in values} == {dtype})
    require(row.name != "Select" or inputs[0].dtype is bool_)
    shape = joint_shape([a.shape for a in inputs], row.function)
    if row.name == "Full":
        if shape and joint_shape([shape, p.shape], "full") != p.shape:
            raise ValueError(f"[full] Shape {shape} cannot be broadcast to {p.shape}.")
        return p.shape, dtype
    return shape, p.dtype if row.name == "AsType" else bool_ if row.promotion == "test" else dtype


def _cast_has_derivative(node: Node) -> bool:
    return node.dtype.kind in "fc" or node.operands[0].dtype.kind not in "fc"


def _differentiable(row: Op) -> Callable[[Node], bool] | None:
    """None where a derivative always passes, which spares a transform a call for each node."""
    if row.name == "AsType":
        return _cast_has_derivative
    return None if row.name in _NOT_HOLOMORPHIC or any(row.derivatives) else zero_derivative


def _terms(row: Op, op: Operation, vectors: Sequence[array | None]) -> list[array | None]:
    """Each vector times the derivative by its operand. The result may be wider than the vector."""
    out, inputs = op.out, op.inputs
    if row.name in _SEVERAL_STEPS and is_16_bit_float(out):
        out, inputs = widened(out), [widened(a) for a in inputs]
    pairs = zip(row.derivatives, vectors, strict=True)
    return [rule(m, g, out, *inputs) if rule and g is not None else None for rule, g in pairs]


def _vjp(row: Op, op: Operation, g: array) -> list[array | None]:
    if row.name in _NOT_HOLOMORPHIC and op.inputs[0].dtype.kind == "c":
        return [_NOT_HOLOMORPHIC[row.name].vjp(g, op.out, op.inputs[0])]
    return _terms(row, op, [g if active else None for active in op.active])


def _jvp(row: Op, op: Operation, tangents: Sequence[Any]) -> array | None:
    if row.name in _NOT_HOLOMORPHIC and op.inputs[0].dtype.kind == "c":
        return _NOT_HOLOMORPHIC[row.name].jvp(tangents[0], op.out, op.inputs[0])
    terms = [t for t in _terms(row, op, tangents) if t is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _batch(b: Batch) -> array:
    changes = {"shape": (b.size, *b.params.shape)} if b.primitive.name == "Full" else {}
    return b.apply(b.aligned(), **changes)


for _row in OPS.values():
    ELEMENTWISE[_row.name].define(
        outputs=functools.partial(_outputs, _row),
        differentiable=_differentiable(_row),
        vjp=functools.partial(_vjp, _row),
        jvp=functools.partial(_jvp, _row),
        batch=_batch,
    )
