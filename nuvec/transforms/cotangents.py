"""The sum of a value's cotangents, and the element-wise rules. In 16 bits each rounds once."""

from collections.abc import Sequence
from typing import NamedTuple

from nuvec import ops as m
from nuvec.base.elementwise import OPS
from nuvec.core.dtype import Dtype
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.ops.reduce import is_16_bit_float, widened

# The rules that would round on the way.
_SEVERAL_STEPS = {"Power", *(name for name, op in OPS.items() if op.promotion == "float")} - {
    "Exp",
    "Log",
    "Sqrt",
}


class _Terms(NamedTuple):
    """Of a sum in 16 bits. Two round once as they are, and more are added in float32."""

    first: array
    second: array | None
    dtype: Dtype


def accumulated(total: array | _Terms, g: array) -> array | _Terms:
    if not isinstance(total, _Terms):
        return _Terms(total, g, g.dtype) if is_16_bit_float(g) else total + g
    wide = total.first if total.second is None else widened(total.first) + total.second
    return _Terms(wide + g, None, total.dtype)


def settled(total: array | _Terms | None) -> array | None:
    if not isinstance(total, _Terms):
        return total
    with on(calls.node_of(total.first).stream):
        return (
            total.first.astype(total.dtype) if total.second is None else total.first + total.second
        )


def through_elementwise(
    name: str, vectors: Sequence[array | None], out: array, inputs: Sequence[array]
) -> list[array | None]:
    """Each vector times the derivative by its operand. The result may be wider than the vector."""
    op = OPS[name]
    if name in _SEVERAL_STEPS and is_16_bit_float(out):
        out, inputs = widened(out), [widened(a) for a in inputs]
    pairs = zip(op.derivatives, vectors, strict=True)
    return [rule(m, g, out, *inputs) if rule and g is not None else None for rule, g in pairs]
