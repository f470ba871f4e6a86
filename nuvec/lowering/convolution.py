"""Convolutions on any device: their form, and the ways that come down to other kernels.

im2col gathers the patches of some outputs, and multiplies. The matrix of patches has a row for each
output pixel. It is made a chunk of rows at a time, so it never exists as a whole.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.operands import Dims, Operand, Program, Reduction, divide_up

MAX_CHUNKS = 512
ROW_UNIT = 128


class Chunking(NamedTuple):
    """A planner's `chunking`."""

    chunk_bytes: int
    # How many elements of its result a GEMM needs to keep the device busy.
    enough_results: int


class Convolution(NamedTuple):
    """The form of Convolution and of ConvolutionWeights. All operands are row-major."""

    x: Operand
    other: Operand  # the weights or, for their gradient, the cotangent
    out: Operand
    weights: Dims  # the shapes of the forward convolution
    result: Dims
    geometry: Any

    @property
    def rows(self) -> int:
        return math.prod(self.result[:-1])

    @property
    def taps(self) -> int:
        return math.prod(self.weights[1:-1])

    @property
    def depth(self) -> int:
        """The length of one group's patch."""
        return math.prod(self.weights[1:])

    @property
    def groups(self) -> int:
        return int(self.geometry.groups)

    @property
    def outputs(self) -> int:
        return self.weights[0]

    @property
    def per_group(self) -> int:
        return self.outputs // self.groups

    @property
    def is_pointwise(self) -> bool:
        """Whether the input is its own matrix of patches."""
        g, same_size = self.geometry, self.x.shape[:-1] == self.result[:-1]
        return same_size and {self.taps, *g.stride, *g.spacing} == {1} and not any(g.padding)

    def is_matmul(self) -> bool:
        return self.is_pointwise and self.groups == 1

    @property
    def is_spaced(self) -> bool:
        """Whether there are zeros between the input's pixels, as in a transposed convolution."""
        return bool(max(self.geometry.spacing) > 1)

    @property
    def is_depthwise(self) -> bool:
        """Whether each input channel is a group, with too few outputs for a GEMM."""
        return self.weights[-1] == 1 and self.per_group < 8

    def sizes(self) -> dict[str, Dims]:
        """Its geometry over three axes."""
        g = self.geometry
        given = {
            "size": self.x.shape[1:-1], "out": self.result[1:-1], "taps": self.weights[1:-1],
            "stride": g.stride, "dilation": g.dilation, "spacing": g.spacing,
        }  # fmt: skip
        padding = (0, 0, *g.padding)[-3:]
        return {name: (1, 1, *values)[-3:] for name, values in given.items()} | {"padding": padding}


class Patches(NamedTuple):
    """The parameters of "Im2col", which a back end supplies: some rows of a convolution's."""

    of: Convolution
    first: int
    rows: int

    def block(self, unit: int) -> bytes:
        """Channels count units of that many bytes."""
        c, size = self.of, self.of.x.dtype.size
        return pack(
            "Im2colParams",
            first=self.first, rows=self.rows, channels=c.x.shape[-1] * size // unit,
            group_width=c.weights[-1] * size // unit, **c.sizes(),
        )  # fmt: skip


def forward(planner: Any, task: Task) -> Convolution:
    x, w = map(planner.contiguous, task.inputs)
    return Convolution(x, w, task.out, w.shape, task.out.shape, task.params)


def backward(planner: Any, task: Task) -> Convolution:
    x, g = map(planner.contiguous, task.inputs)
    return Convolution(x, g, task.out, task.out.shape, g.shape, task.params)


def _chunk(c: Convolution, chunking: Chunking, least: int) -> int:
    """Its rows."""
    if c.is_pointwise:
        return c.rows
    row_bytes = c.depth * c.groups * c.x.dtype.size
    wanted = max(chunking.chunk_bytes // row_bytes, least, c.rows // MAX_CHUNKS)
    return min(c.rows, ROW_UNIT * divide_up(c.rows, ROW_UNIT * divide_up(c.rows, wanted)))


def _chunks(planner: Any, c: Convolution, chunk: int) -> Iterator[tuple[int, Operand]]:
    """The first row of each chunk, and its patches as [rows, groups, depth]."""
    if c.is_pointwise:
        yield 0, c.x.part((c.rows, c.groups, c.depth))
        return
    patches = planner.scratch(c.x.dtype, (chunk, c.groups, c.depth))
    for first in range(0, c.rows, chunk):
        rows = min(chunk, c.rows - first)
        planner.run("Im2col", [c.x], [patches], Patches(c, first, rows))
        yield first, patches.part((rows, c.groups, c.depth))


def _by_gemm(planner: Any, c: Convolution) -> None:
    w, by_group = c.other.part((c.groups, c.per_group, c.depth)).mT, None
    for first, patches in _chunks(planner, c, _chunk(c, planner.chunking, 256)):
        target = c.out.part((*patches.shape[:2], c.per_group), first * c.outputs)
        result = target.permuted((1, 0, 2))
        if c.groups > 1:
            by_group = by_group or planner.scratch(target.dtype, result.shape)
            result = by_group.part(result.shape)
        planner.run("Matmul", [patches.permuted((1, 0, 2)), w], [result])
        if c.groups > 1:
            planner.copy(result.permuted((1, 0, 2)), target)


class _Pieces:
    """The weights' gradient is a sum over all rows, which is taken for each piece first."""

    def __init__(self, planner: Any, c: Convolution) -> None:
        self._planner, self._c, enough = planner, c, planner.chunking.enough_results
        self._piece = self._chunk = _chunk(c, planner.chunking, max(256, 4 * c.per_group))
        # A long sum into a small result is too little parallel work for one GEMM.
        if c.groups == 1 and c.out.size < enough:
            self._piece = ROW_UNIT * divide_up(self._chunk, ROW_UNIT * (enough // c.out.size))
        whole, rest = divmod(c.rows, self._chunk)
        self.count = whole * divide_up(self._chunk, self._piece) + divide_up(rest, self._piece)

    def batches(self, sums: Operand) -> Iterator[tuple[Operand, Operand, Operand]]:
        """For runs of equal pieces: cotangents and patches as [pieces, rows, groups, ...], and
        their part of `sums`."""
        c, done = self._c, 0
        for first, patches in _chunks(self._planner, c, self._chunk):
            whole, rest = divmod(patches.shape[0], self._piece)
            for start, count, rows in ((0, whole, self._piece), (whole * self._piece, 1, rest)):
                if count and rows:
                    shape = (count, rows, c.groups)
                    yield (
                        c.other.part((*shape, c.per_group), (first + start) * c.outputs),
                        patches.part((*shape, c.depth), start * c.groups * c.depth),
                        sums.part((count, c.groups, c.per_group, c.depth), done * c.out.size),
                    )
                    done += count


def add_up(planner: Any, sums: Operand, out: Operand) -> None:
    planner.reduce(
        Program(sums.shape, (sums,)), Reduction("sum", 0, 1, sums.shape[0], out.size), out
    )


def by_taps(planner: Any, c: Convolution) -> Operand:
    """Depthwise weights as [taps, outputs]."""
    w: Operand = planner.contiguous(c.other.permuted((*range(1, len(c.weights)), 0)))
    return w


def add_up_by_taps(planner: Any, sums: Operand, out: Operand) -> None:
    """The gradient of depthwise weights, from its parts [pieces, taps, outputs]."""
    total = planner.scratch(sums.dtype, sums.shape[1:])
    add_up(planner, sums, total)
    planner.copy(total.mT, out.part(total.mT.shape))


def _gradient_by_gemm(planner: Any, c: Convolution) -> None:
    pieces = _Pieces(planner, c)
    sums = c.out if pieces.count == 1 else planner.scratch(c.out.dtype, (pieces.count, c.out.size))
    for g, patches, target in pieces.batches(sums):
        planner.run("Matmul", [g.permuted((0, 2, 3, 1)), patches.permuted((0, 2, 1, 3))], [target])
    if pieces.count > 1:
        add_up(planner, sums, c.out)


def _as_matmul(planner: Any, c: Convolution) -> None:
    x, w = c.x.part((c.rows, c.depth)), c.other.permuted((0, -1))
    planner.run("Matmul", [x, w.mT], [c.out.part((c.rows, c.outputs))])


def unformed(planner: Any, task: Task) -> Convolution:
    """Like `forward`, but the weights stay as they lie: for the input's gradient, transposed."""
    x, w = task.inputs
    return Convolution(planner.contiguous(x), w, task.out, w.shape, task.out.shape, task.params)


MATMUL = Candidate("matmul", _as_matmul, Convolution.is_matmul, unformed)
IM2COL = Candidate("im2col", _by_gemm, form=forward)
IM2COL_WEIGHTS = Candidate("im2col", _gradient_by_gemm, form=backward)
