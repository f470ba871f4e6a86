"""The sum of a value's cotangents, and the element-wise rules. In 16 bits each rounds once."""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.base.elementwise import OPS
from nuvec.frontend.array import array
from nuvec.ops.reduce import is_16_bit_float, widened

# Their rules are one operation, or exact.
_SINGLE_STEP = ("Exp", "Log", "Sqrt")


class Total:
    def __init__(self, first: array) -> None:
        self._dtype, self._terms = first.dtype, [first]

    def add(self, g: array) -> None:
        terms = self._terms
        if not is_16_bit_float(terms[0]):
            terms[0] = terms[0] + g
        elif len(terms) == 1:
            terms.append(g)  # a sum of two rounds once as it is
        else:
            self._terms = [widened(terms[0]) + terms[1] + g]

    def value(self) -> array:
        return sum(self._terms[1:], self._terms[0]).astype(self._dtype)


def through_elementwise(
    name: str, vectors: Sequence[array | None], out: array, inputs: Sequence[array]
) -> list[array | None]:
    """Each vector times the derivative by its operand. The result may be wider than the vector."""
    op = OPS[name]
    wide = is_16_bit_float(out) and (op.promotion == "float" or name == "Power")
    if wide and name not in _SINGLE_STEP:
        out, inputs = widened(out), [widened(a) for a in inputs]
    pairs = zip(op.derivatives, vectors, strict=True)
    return [rule(m, g, out, *inputs) if rule and g is not None else None for rule, g in pairs]
