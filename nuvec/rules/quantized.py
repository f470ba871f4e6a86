"""The derivatives of quantized matrices, which do not reach their packed words."""

from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.quantized import Format
from nuvec.ops import quantized as q
from nuvec.ops.quantized_products import packed_product
from nuvec.rules import numeric


def _dequantize(g: array, out: array, inputs: Sequence[array], *params: Any) -> list[array | None]:
    if (format := Format(*params)).mode != "affine":
        return [None, None]
    groups = q.grouped(g, format.group)
    return [None, m.sum(groups * q.codes_of(inputs, format), -1), m.sum(groups, -1)]


def _product(
    g: array, out: array, inputs: Sequence[array], transposed: bool, chooses: bool, *format: Any
) -> list[array | None]:
    x, parts = inputs[0], inputs[1 : len(inputs) - chooses]
    found: list[array | None] = [None] * len(parts)
    if any(map(calls.is_traced, parts)):
        dense = q.unpacked(parts, Format(*format), x.dtype)
        rule = numeric.VJP["GatherMM" if chooses else "Matmul"]
        change = rule(g, out, [x, dense.mT if transposed else dense, *inputs[len(parts) + 1 :]])[1]
        found = _dequantize(change.mT if transposed else change, dense, parts, *format)
    return [
        packed_product([g, *inputs[1:]], not transposed, chooses, *format),
        *found,
        *[None] * chooses,
    ]


VJP: dict[str, Any] = {"Dequantize": _dequantize, "QuantizedMatmul": _product}
