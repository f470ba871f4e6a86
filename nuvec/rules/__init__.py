"""Derivative and batching rules, by primitive.

A rule in `VJP` takes the cotangent `g`, the output, the inputs and the primitive's parameters, and
gives one cotangent per input: None for zero, and otherwise an array that the input broadcasts to.
Building one that nobody wants costs no computation, since arrays are lazy. Forward mode
transposes these rules, so each must be linear in `g`. A primitive may instead have a rule in
`FORWARD`, which reverse mode transposes, or a form in `COMPOSED`, which both go through.
"""

from collections.abc import Callable, Sequence
from typing import Any

from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops import fast, quantized_products, scan, sorting, strategies
from nuvec.rules import (
    attention,
    communication,
    decompositions,
    indexing,
    layout,
    norms,
    numeric,
    quantized,
    signals,
)
from nuvec.rules.batching import BATCH
from nuvec.rules.numeric import NOT_HOLOMORPHIC

VJP: dict[str, Callable[..., Sequence[array | None]]] = {
    **attention.VJP,
    **communication.VJP,
    **layout.VJP,
    **norms.VJP,
    **indexing.VJP,
    **numeric.VJP,
    **signals.VJP,
    **quantized.VJP,
    **decompositions.VJP,
}
FORWARD: dict[str, Callable[..., Any]] = {**decompositions.FORWARD, **communication.FORWARD}
COMPOSED = {
    **attention.COMPOSED,
    **fast.COMPOSED,
    **norms.COMPOSED,
    **quantized_products.COMPOSED,
    **scan.COMPOSED,
    **sorting.COMPOSED,
    **strategies.COMPOSED,
}

# Primitives through which the derivative is zero, and why.
CONSTANT = {
    "StopGradient": "that is its purpose",
    "ArgMax": "it is piecewise constant",
    "ArgMin": "it is piecewise constant",
    "ArgSort": "it is piecewise constant",
    "RandomBits": "it maps integers to integers",
    "Arange": "its inputs are Python numbers",
    "Load": "it has no inputs",
    "Decode": "its input is a file's bytes",
}

__all__ = ["BATCH", "COMPOSED", "CONSTANT", "FORWARD", "NOT_HOLOMORPHIC", "VJP", "composed"]


def composed(primitive: Primitive) -> Callable[[list[array]], list[array]]:
    """A fused primitive as a function of its inputs, built from others."""
    return lambda inputs: [COMPOSED[primitive.name](inputs, *primitive.params)]
