"""Matrices in packed form, on any device.

A row's values are a stream of `bits` each, from the lowest bit of its first 32-bit word on. Each
`group` of them has a scale and, in the affine mode, a bias.
"""

import math
from typing import Any, NamedTuple

from nuvec.lowering.operands import Dims, Operand
from nuvec.lowering.planner import Planner
from nuvec.lowering.shapes import pack, walk, walkable


class Format(NamedTuple):
    mode: str  # affine, mxfp4, mxfp8 or nvfp4
    bits: int
    group: int

    @property
    def code(self) -> int:
        """As `params.metal` numbers it."""
        return {"affine": 0, "nvfp4": 2}.get(self.mode, 1)

    @property
    def elements(self) -> str:
        return f"{'int' if self.mode == 'affine' else 'fp'}{self.bits}"


class Packed(NamedTuple):
    """A stack of matrices, each row-major. Without biases, the scales stand in for them."""

    words: Operand
    scales: Operand
    biases: Operand
    format: Format

    @property
    def buffers(self) -> list[Operand]:
        return [self.words, self.scales, self.biases]

    @property
    def shape(self) -> Dims:
        return (*self.words.shape[:-1], self.words.shape[-1] * 32 // self.format.bits)

    def params(
        self, x: Operand | None = None, chooses: bool = False, transposed: bool = True
    ) -> bytes:
        """A `QuantizedParams`, for a product with `x` or else for unpacking."""
        x, (_, bits, group) = x or self.words, self.format
        sizes = (math.prod(x.shape[:-2]), x.shape[-2], *self.shape[-2:])
        step = x.strides[-2] if x.shape[-2] > 1 else x.shape[-1]
        walks = (
            n for a in (x, self.words, self.scales) for n in walk(a.shape[:-2], a.strides[:-2])
        )
        return pack(*sizes, self.format.code, bits, group, chooses, transposed, step, *walks)


def _in_chunks(planner: Planner, x: Operand, whole: int) -> Operand:
    """`x`, or a copy, whose last `whole` axes are row-major and start at multiples of 16 bytes."""
    outer = zip(x.shape[:-whole], x.strides, strict=False)
    aligned = x.aligned and all(n == 1 or stride * x.dtype.size % 16 == 0 for n, stride in outer)
    if aligned and x.permuted(range(-whole, 0)).is_row_major:
        return x
    return planner.copy(x, planner.scratch(x.dtype, x.shape))


def _packed(planner: Planner, inputs: list[Operand], format: Format, batch: Dims) -> Packed:
    words, scales, biases = inputs[0], inputs[1], inputs[1 + (format.mode == "affine")]
    if not (words.is_row_major and words.aligned):
        words = _in_chunks(planner, words, 2)
    if scales.strides != biases.strides or not scales.permuted((-2, -1)).is_row_major:
        scales, biases = planner.contiguous(scales), planner.contiguous(biases)
    parts = (
        walkable(planner, x.broadcast(batch + x.shape[-2:]), slice(-2))
        for x in (words, scales, biases)
    )
    return Packed(next(parts), next(parts), next(parts), format)


def dequantize(planner: Planner, inputs: list[Operand], out: Operand, *format: Any) -> None:
    planner.unpack(_packed(planner, inputs, Format(*format), out.shape[:-2]), out)


def multiply(
    planner: Planner,
    inputs: list[Operand],
    out: Operand,
    transposed: bool,
    chooses: bool,
    *format: Any,
) -> None:
    x, given, chosen = inputs[0], inputs[1:], inputs[-1:] * chooses
    stack, batch = given[0].shape[:-2], out.shape[:-2]
    shared = not chooses and math.prod(stack) == 1
    if shared and planner.gains_from_unpacking(x.size // x.shape[-1]):
        w = _packed(planner, given, Format(*format), stack)
        dense = planner.scratch(out.dtype, w.shape)
        planner.unpack(w, dense)
        dense = dense.permuted([*range(len(stack)), -1, -2]) if transposed else dense
        return planner.run("Matmul", [x, dense], out)
    if shared:
        x, batch = planner.as_rows(x), (1,) * len(stack)
    x = _in_chunks(planner, x, 1)
    if x.shape[-2] > 1 and x.strides[-2] < x.shape[-1]:
        x = planner.contiguous(x)
    x = walkable(planner, x.broadcast(batch + x.shape[-2:]), slice(-2))
    w = _packed(planner, given, Format(*format), stack if chooses else batch)
    numbers = planner.contiguous(chosen[0].broadcast(batch)) if chooses else None
    planner.count(2 * out.size * x.shape[-1], out.dtype)
    planner.multiply_packed(x, w, numbers, transposed, out)


LOWERINGS = {"Dequantize": dequantize, "QuantizedMatmul": multiply}
