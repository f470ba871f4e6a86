"""Matmuls in the form that GEMM and GEMV kernels take."""

import math
from typing import NamedTuple

from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Task
from nuvec.lowering.operands import Dims, Operand
from nuvec.lowering.planner import Planner
from nuvec.lowering.walk import BATCH, walk, walkable


class Gemm(NamedTuple):
    """out[batch, m, n] = a[batch, m, k] @ b[batch, k, n], where each matrix has a stride of 1."""

    a: Operand
    b: Operand
    out: Operand
    batch: Dims
    m: int
    n: int
    k: int
    a_transposed: bool
    b_transposed: bool
    a_step: int  # the distance between rows or, when transposed, between columns
    b_step: int
    chosen: Operand | None = None  # for each of the batch, which matrix of `b` it takes

    @property
    def inputs(self) -> list[Operand]:
        return [self.a, self.b, self.chosen or self.a]

    @property
    def variant(self) -> str:
        return "nt"[self.a_transposed] + "nt"[self.b_transposed]

    @property
    def is_in_chunks(self) -> bool:
        """Whether both operands consist of whole, aligned runs of 16 bytes."""
        chunk = 16 // self.out.dtype.size
        stored = (
            self.a.mT if self.a_transposed else self.a,
            self.b.mT if self.b_transposed else self.b,
        )
        return all(x.in_chunks(chunk) and x.shape[-1] % chunk == 0 for x in stored)

    @property
    def repays_copies(self) -> bool:
        """Whether each element is used so often, and the GEMM so long, that a copy costs little."""
        m, n, k = self.m, self.n, self.k
        return not self.batch and min(m, n, k) >= 128 and m * n * k >= 2**28

    def transposed(self) -> "Gemm":
        """b.T @ a.T, which has the same bytes where the result is a single row or column."""
        layouts = (not self.b_transposed, not self.a_transposed, self.b_step, self.a_step)
        return Gemm(self.b.mT, self.a.mT, self.out, self.batch, self.n, self.m, self.k, *layouts)

    def block(self) -> bytes:
        return pack(
            "GemmParams",
            batch=math.prod(self.batch), m=self.m, n=self.n, k=self.k,
            a_transposed=self.a_transposed, a_step=self.a_step, a_batch=walk(self.a, BATCH),
            b_transposed=self.b_transposed, b_step=self.b_step, b_batch=walk(self.b, BATCH),
            chooses=self.chosen is not None,
        )  # fmt: skip


def matrix_layout(x: Operand, prefer_transposed: bool) -> tuple[bool, int] | None:
    """Whether its matrices are column-major, and their leading dimension; None if neither."""
    for transposed in (prefer_transposed, not prefer_transposed):
        slow, fast = (-1, -2) if transposed else (-2, -1)
        step = x.strides[slow] if x.shape[slow] > 1 else x.shape[fast]
        if (x.strides[fast] == 1 or x.shape[fast] == 1) and step >= x.shape[fast]:
            return transposed, step
    return None


def _matrix(
    planner: Planner, x: Operand, batch: Dims, prefer_transposed: bool
) -> tuple[Operand, bool, int]:
    if matrix_layout(x, prefer_transposed) is None:
        x = planner.contiguous(x)
    x = walkable(planner, x.broadcast(batch + x.shape[-2:]), BATCH)
    layout = matrix_layout(x, prefer_transposed)
    assert layout is not None
    return x, *layout


def padded(planner: Planner, x: Operand, shape: Dims, transposed: bool) -> Operand:
    """The matrix `x`, or a copy with zeros up to `shape`, whose rows are whole, aligned chunks."""
    if transposed:
        return padded(planner, x.mT, shape[::-1], False).mT
    chunk, (rows, columns) = 16 // x.dtype.size, x.shape
    if x.shape == shape and x.in_chunks(chunk):
        return x
    copy = planner.scratch(x.dtype, shape)

    def window(a: Operand, top: int, bottom: int, left: int, right: int) -> Operand:
        first = top * a.strides[0] + left * a.strides[1]
        return a.part((bottom - top, right - left), first, a.strides)

    # Whole chunks are stored at once, so the ragged edge is a copy of its own.
    edge = columns // chunk * chunk
    for limits in ((0, rows, 0, edge), (0, rows, edge, columns)):
        if window(x, *limits).size:
            planner.copy(window(x, *limits), window(copy, *limits))
    for limits in ((0, rows, columns, shape[1]), (rows, shape[0], 0, shape[1])):
        if window(copy, *limits).size:
            planner.clear(window(copy, *limits))
    return copy


def shares_matrices(chosen: Operand | None, matrices: int, rows: int) -> bool:
    """Whether a batch of few rows each gains from a grouped GEMM, which reads each matrix once."""
    return chosen is not None and rows < 128 and 2 * matrices <= chosen.size < 2**30 // rows


def is_grouped(p: Gemm) -> bool:
    return shares_matrices(p.chosen, p.b.shape[0], p.m) and not p.a_transposed


def segmented(planner: Planner, task: Task) -> Gemm:
    """The form of SegmentedMM. The depth runs across both operands, and `chosen` has the bounds."""
    a, b, bounds = task.inputs
    (m, k), n, batch = a.shape, b.shape[1], bounds.shape[:1]
    a, b = (
        x if x.strides[1] == 1 and x.strides[0] >= x.shape[1] else planner.contiguous(x)
        for x in (a.mT, b)
    )
    planner.count(2 * m * n * k, a.dtype)
    steps, bounds = (a.strides[0], b.strides[0]), planner.contiguous(bounds)
    a, b = a.mT.broadcast((*batch, m, k)), b.broadcast((*batch, k, n))
    return Gemm(a, b, task.out, batch, m, n, k, True, False, *steps, bounds)


def gemm(planner: Planner, task: Task) -> Gemm:
    """The form of Matmul and GatherMM."""
    (a, b, *choices), out, batch = task.inputs, task.out, task.out.shape[:-2]
    if not choices and b.shape[-1] == 1 and math.prod(a.shape[:-2]) == 1 < math.prod(batch):
        # One matrix times many columns, as from `vmap`: those have the same bytes as rows.
        a, b = b.mT, a.mT
    if not choices and batch and math.prod(b.shape[:-2]) == 1:
        # One right-hand matrix for the whole batch: the batch is just more rows.
        a = planner.as_rows(a) if math.prod(batch) > 1 else a.permuted([-2, -1])
        b, batch = b.permuted([-2, -1]), ()
    a, a_transposed, a_step = _matrix(planner, a, batch, False)
    b, b_transposed, b_step = _matrix(planner, b, b.shape[:1] if choices else batch, True)
    m, k, n = *a.shape[-2:], b.shape[-1]
    planner.count(2 * out.size * k, out.dtype)
    chosen = planner.contiguous(choices[0].broadcast(batch)) if choices else None
    found = Gemm(a, b, out, batch, m, n, k, a_transposed, b_transposed, a_step, b_step, chosen)
    # Kernels for a matrix times a vector take the vector as a row on the left.
    return found.transposed() if n == 1 < m and not choices else found
