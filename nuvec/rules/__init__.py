"""Derivative and batching rules, by primitive.

A rule in `VJP` takes the cotangent `g`, the output, the inputs and the primitive's parameters, and
gives one cotangent per input: None for zero, and otherwise an array that the input broadcasts to.
Building one that nobody wants costs no computation, since arrays are lazy. Forward mode
transposes these rules, so each must be linear in `g`.
"""

from collections.abc import Callable, Sequence

from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.fast import COMPOSED
from nuvec.rules import indexing, layout, numeric
from nuvec.rules.batching import BATCH
from nuvec.rules.numeric import NOT_HOLOMORPHIC

VJP: dict[str, Callable[..., Sequence[array | None]]] = {
    **layout.VJP,
    **indexing.VJP,
    **numeric.VJP,
}

# Primitives through which the derivative is zero, and why.
CONSTANT = {
    "StopGradient": "that is its purpose",
    "ArgMax": "it is piecewise constant",
    "ArgMin": "it is piecewise constant",
    "RandomBits": "it maps integers to integers",
    "Arange": "its inputs are Python numbers",
    "Load": "it has no inputs",
}

__all__ = ["BATCH", "COMPOSED", "CONSTANT", "NOT_HOLOMORPHIC", "VJP", "composed"]


def composed(primitive: Primitive) -> Callable[[list[array]], list[array]]:
    """A fused primitive as a function of its inputs, built from others."""
    return lambda inputs: [COMPOSED[primitive.name](inputs, *primitive.params)]
