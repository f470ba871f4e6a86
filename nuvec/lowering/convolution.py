"""Convolutions on any device: gather a band of patches into a matrix, and multiply.

A band is small enough to stay in the cache, so the whole matrix of patches never exists. Depthwise
convolutions, whose matrices would have one column, are fused products and sums instead.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nuvec.lowering.operands import Dims, Instruction, Operand, Program, Reduction, divide_up
from nuvec.lowering.planner import Planner, accumulator
from nuvec.lowering.shapes import pack

MAX_PIECES = 512


class Geometry(NamedTuple):
    """A convolution's parameters. All but `groups` have one entry per spatial axis."""

    stride: Dims
    padding: Dims  # before the first pixel; what follows the last results from the output's shape
    dilation: Dims  # between the taps
    spacing: Dims  # between the input's pixels
    groups: int


class Patches(NamedTuple):
    """Some rows of the matrix of patches. Each axis has three entries."""

    first: int
    rows: int
    channels: int
    group_width: int
    axes: Dims

    def params(self, unit: int, item_size: int) -> bytes:
        """A `Im2colParams` whose channels count units of that many bytes."""
        widths = (n * item_size // unit for n in (self.channels, self.group_width))
        return pack(self.first, self.rows, *widths, *self.axes)


class _Sizes:
    def __init__(self, x: Operand, weights: Dims, result: Dims, geometry: Geometry) -> None:
        self.x, self.groups = x, geometry.groups
        self.rows, self.outputs = math.prod(result[:-1]), result[-1]
        self.taps, self.depth = math.prod(weights[1:-1]), math.prod(weights[1:])
        self.per_group = self.outputs // self.groups
        self.depthwise = weights[-1] == 1 and self.groups > 1
        size, out, taps = x.shape[1:-1], result[1:-1], weights[1:-1]
        stride, padding, dilation, spacing, groups = geometry
        self.pointwise = size == out and {*taps, *stride, *spacing} == {1} and not any(padding)
        fills = zip((size, out, taps, stride, padding, dilation, spacing), "1111011", strict=True)
        axes = tuple(n for values, fill in fills for n in ((int(fill),) * 3 + values)[-3:])
        group_width = x.shape[-1] if self.depthwise else x.shape[-1] // groups
        self.whole = Patches(0, self.rows, x.shape[-1], group_width, axes)

    def cut(self, planner: Planner, least: int) -> tuple[int, int]:
        """The rows of a piece and of a band. Only the latter depend on the number of threads."""
        if self.pointwise:
            return self.rows, self.rows
        row_bytes = self.depth * self.groups * self.x.dtype.size
        wanted = max(planner.piece_bytes // row_bytes, least, self.rows // MAX_PIECES)
        piece = 128 * divide_up(self.rows, 128 * divide_up(self.rows, wanted))
        pieces = max(1, planner.band_pieces * planner.piece_bytes // (wanted * row_bytes))
        return piece, min(piece * pieces, self.rows)

    def bands(self, planner: Planner, band: int) -> Iterator[tuple[int, int, Operand]]:
        """The first row of each band, its length, and its patches."""
        x = planner.contiguous(self.x)
        if self.pointwise:
            yield 0, self.rows, x
            return
        room = planner.scratch(x.dtype, (band, self.depth * self.groups))
        for first in range(0, self.rows, band):
            rows = min(band, self.rows - first)
            planner.patches(x, room, self.whole._replace(first=first, rows=rows))
            yield first, rows, room

    def matrices(self, patches: Operand, rows: int) -> Operand:
        """The patches as [groups, rows, depth]."""
        return patches.part((rows, self.groups, self.depth)).permuted((1, 0, 2))

    def products(self, rows: int, patches: Operand, other: Operand) -> tuple[Program, int]:
        """For a depthwise convolution: the terms, over [rows, taps, groups, outputs per group]."""
        shape = (rows, self.taps, self.groups, self.per_group)
        inputs = (patches.part((*shape[:3], 1)).broadcast(shape), other.broadcast(shape))
        wide = accumulator(other.dtype)
        steps = [Instruction("AsType", wide, (i,)) for i in (0, 1) if wide is not other.dtype]
        steps.append(Instruction("Multiply", wide, (len(steps), len(steps) + 1)))
        return Program(shape, inputs, tuple(steps)), len(steps) + 1

    def sum_pieces(self, planner: Planner, slopes: Operand, taken: Operand, sums: Operand) -> None:
        """Each piece's part of the weights' gradient. Inputs are [pieces, rows, groups, ...]."""
        n, length = slopes.shape[:2]
        if self.depthwise:
            other = slopes.part((n * length, 1, self.groups, self.per_group))
            program, value = self.products(n * length, taken, other)
            planner.reduce(program, Reduction("sum", value, n, length, sums.size // n), sums)
        else:
            factors = [slopes.permuted((0, 2, 3, 1)), taken.permuted((0, 2, 1, 3))]
            planner.run("Matmul", factors, sums)


def convolve(planner: Planner, inputs: list[Operand], out: Operand, *geometry: Dims | int) -> None:
    x, w = inputs[0], planner.contiguous(inputs[1])
    s = _Sizes(x, w.shape, out.shape, Geometry._make(geometry))
    if s.groups == 1 and not s.pointwise and planner.convolve_directly(x, w, out, s.whole):
        return
    if s.depthwise:
        w = planner.contiguous(w.part((s.groups, s.per_group, s.taps)).permuted((2, 0, 1)))
    else:
        w = w.part((s.groups, s.per_group, s.depth)).permuted((0, 2, 1))
    room, band = None, s.cut(planner, 256)[1]
    while 0 < s.rows % band < planner.shortest_band:
        band = min(band + 128, s.rows)
    for first, rows, patches in s.bands(planner, band):
        target = out.part((rows, s.groups, s.per_group), first * s.outputs)
        if s.depthwise:
            program, value = s.products(rows, patches, w)
            planner.reduce(program, Reduction("sum", value, rows, s.taps, s.outputs), target)
        elif s.groups == 1:
            planner.run("Matmul", [s.matrices(patches, rows), w], target.permuted((1, 0, 2)))
        else:
            room = room or planner.scratch(out.dtype, target.shape)
            grouped = room.part((s.groups, rows, s.per_group))
            planner.run("Matmul", [s.matrices(patches, rows), w], grouped)
            planner.copy(grouped.permuted((1, 0, 2)), target)


def correlate(planner: Planner, inputs: list[Operand], out: Operand, *geometry: Dims | int) -> None:
    """The gradient of the weights, from the input and the output's cotangent: a sum over pieces."""
    x, g = inputs[0], planner.contiguous(inputs[1])
    s = _Sizes(x, out.shape, g.shape, Geometry._make(geometry))
    piece, band = s.cut(planner, max(256, 4 * s.per_group))
    # A long sum into a small result is too little parallel work for one product.
    if s.groups == 1 and out.size < planner.enough_results:
        piece = 128 * divide_up(band, 128 * (planner.enough_results // out.size))
    count = sum(divide_up(min(band, s.rows - first), piece) for first in range(0, s.rows, band))
    dtype = accumulator(out.dtype) if s.depthwise else out.dtype
    parts = out if count == 1 and not s.depthwise else planner.scratch(dtype, (count, out.size))
    for first, rows, patches in s.bands(planner, band):
        whole, rest = divmod(rows, piece)
        for start, n, length in ((0, whole, piece), (whole, 1, rest)):
            if n and length:
                skipped, done = start * piece, first // band * divide_up(band, piece) + start
                slopes = g.part((n, length, s.groups, s.per_group), (first + skipped) * s.outputs)
                taken = patches.part((n, length, s.groups, s.depth), skipped * s.groups * s.depth)
                sums = parts.part((n, s.groups, s.per_group, s.depth), done * out.size)
                s.sum_pieces(planner, slopes, taken, sums)
    if parts is not out:
        if s.depthwise:
            parts = parts.part((count, s.taps, s.outputs)).permuted((0, 2, 1))
        planner.reduce(Program(parts.shape, (parts,)), Reduction("sum", 0, 1, count, out.size), out)


LOWERINGS = {"Convolution": convolve, "ConvolutionWeights": correlate}
