"""Matrices in packed form, on any device.

A row's values are a stream of `bits` each, from the lowest bit of its first 32-bit word on. Each
`group` of them has a scale and, in the affine mode, a bias.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.gemm import shares_matrices
from nuvec.lowering.operands import Dims, Operand
from nuvec.lowering.planner import Planner
from nuvec.lowering.walk import BATCH, walk, walkable

_THIN_WIDTH, _THIN_ROWS, _TALL = 256, 16, 4096


def packing_of(format: Any) -> tuple[int, int]:
    """Its mode as `params.metal` numbers it, and the bits."""
    return {"affine": 0, "nvfp4": 2}.get(format.mode, 1), format.bits


class Packed(NamedTuple):
    """A stack of matrices, each row-major. Without biases, the scales stand in for them."""

    words: Operand
    scales: Operand
    biases: Operand
    format: Any  # with a mode, bits and a group

    @property
    def inputs(self) -> list[Operand]:
        return [self.words, self.scales, self.biases]

    @property
    def shape(self) -> Dims:
        return (*self.words.shape[:-1], self.words.shape[-1] * 32 // self.format.bits)

    @property
    def packing(self) -> tuple[int, int]:
        return packing_of(self.format)

    def block(
        self, x: Operand | None = None, chooses: bool = False, transposed: bool = True
    ) -> bytes:
        """For a matmul with `x`, or else for unpacking."""
        x = x or self.words
        return pack(
            "QuantizedParams",
            batch=math.prod(x.shape[:-2]), m=x.shape[-2], n=self.shape[-2], k=self.shape[-1],
            format=self.packing[0], bits=self.format.bits, group=self.format.group,
            chooses=chooses, transposed=transposed,
            x_step=x.strides[-2] if x.shape[-2] > 1 else x.shape[-1], x_batch=walk(x, BATCH),
            w_batch=walk(self.words, BATCH), scale_batch=walk(self.scales, BATCH),
        )  # fmt: skip


class QuantizedGemm(NamedTuple):
    x: Operand
    w: Packed
    chosen: Operand | None  # for each of the batch, which matrix of `w` it takes
    transposed: bool
    out: Operand

    @property
    def rows(self) -> int:
        """How many of `x` meet each matrix."""
        return self.x.shape[-2]

    @property
    def inputs(self) -> list[Operand]:
        return [self.x, *self.w.inputs, self.chosen or self.w.words]

    def is_grouped(self) -> bool:
        return shares_matrices(self.chosen, self.w.shape[0], self.rows)

    def block(self) -> bytes:
        return self.w.block(self.x, self.chosen is not None, self.transposed)


def _in_chunks(planner: Planner, x: Operand, whole: int) -> Operand:
    """`x`, or a copy, whose last `whole` axes are row-major and start at multiples of 16 bytes."""
    outer = zip(x.shape[:-whole], x.strides, strict=False)
    aligned = x.aligned and all(n == 1 or stride * x.dtype.size % 16 == 0 for n, stride in outer)
    if aligned and x.permuted(range(-whole, 0)).is_row_major:
        return x
    return planner.copied(x)


def _packed(planner: Planner, inputs: Sequence[Operand], format: Any, batch: Dims) -> Packed:
    words, scales, biases = inputs[0], inputs[1], inputs[1 + (format.mode == "affine")]
    if not (words.is_row_major and words.aligned):
        words = _in_chunks(planner, words, 2)
    if scales.strides != biases.strides or not scales.permuted((-2, -1)).is_row_major:
        scales, biases = planner.contiguous(scales), planner.contiguous(biases)
    parts = (
        walkable(planner, x.broadcast(batch + x.shape[-2:]), BATCH) for x in (words, scales, biases)
    )
    return Packed(next(parts), next(parts), next(parts), format)


def quantizing(planner: Planner, task: Task) -> tuple[Operand, bytes]:
    """The form of Quantize: the values in aligned groups, and the parameters."""
    (x,), p = task.inputs, task.params
    block = pack("QuantizeParams", groups=x.size // p.group, group=p.group, bits=p.bits)
    return x if x.is_row_major and x.aligned else planner.copied(x), block


def unpacking(planner: Planner, task: Task) -> tuple[Packed, Operand]:
    """The form of Dequantize."""
    return _packed(planner, task.inputs, task.params.format, task.out.shape[:-2]), task.out


def has_one_matrix(task: Task) -> bool:
    return not task.params.chooses and math.prod(task.inputs[1].shape[:-2]) == 1


def _shares_last_axis(task: Task) -> bool:
    """Whether the matrices are broadcast along the batch's last axis, as for grouped heads."""
    x, words = task.inputs[:2]
    return not task.params.chooses and words.shape[-3:-2] == (1,) and len(x.shape) > 2


def is_thin(task: Task) -> bool:
    """Whether a few rows meet each of a batch of matrices with short rows, or a very tall one."""
    (x, words), p = task.inputs[:2], task.params
    if p.chooses or words.shape[-1] * 32 > _THIN_WIDTH * p.format.bits:
        return False
    if has_one_matrix(task):
        return words.shape[-2] >= _TALL and x.size <= _THIN_ROWS * x.shape[-1]
    return math.prod(x.shape[-2 - _shares_last_axis(task) : -1]) <= _THIN_ROWS


def _as_more_rows(planner: Planner, x: Operand) -> Operand:
    """The batch's last axis joins the rows, and leaves a length of 1."""
    (*outer, sets, rows, depth), (*steps, by_set, by_row, last) = x.shape, x.strides
    if min(sets, rows) > 1 and by_set != rows * by_row:
        return _as_more_rows(planner, planner.contiguous(x))
    strides = (*steps, 0, by_set if rows == 1 else by_row, last)
    return x._replace(shape=(*outer, 1, sets * rows, depth), strides=strides)


def quantized_gemm(planner: Planner, task: Task, aligned: bool = True) -> QuantizedGemm:
    """The form of QuantizedMatmul. The rows of `x` are contiguous, and `aligned` to 16 bytes."""
    (x, *given), p = task.inputs, task.params
    stack, batch = given[0].shape[:-2], task.out.shape[:-2]
    if has_one_matrix(task):
        x, batch = planner.as_rows(x), (1,) * len(stack)
    elif _shares_last_axis(task):
        x, batch = _as_more_rows(planner, x), (*batch[:-1], 1)
    x = _in_chunks(planner, x, 1) if aligned else planner.with_contiguous_rows(x)
    if x.shape[-2] > 1 and x.strides[-2] < x.shape[-1]:
        x = planner.contiguous(x)
    x = walkable(planner, x.broadcast(batch + x.shape[-2:]), BATCH)
    w = _packed(planner, given, p.format, stack if p.chooses else batch)
    chosen = planner.contiguous(given[-1].broadcast(batch)) if p.chooses else None
    planner.count(2 * task.out.size * x.shape[-1], task.out.dtype)
    return QuantizedGemm(x, w, chosen, p.transposed, task.out)
