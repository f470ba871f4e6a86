"""Dense matmuls."""

import math
from types import SimpleNamespace

from nuvec.backends.gpu import blocking, kernels, tilings
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.core.dtype import complex64, float32, float64
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.gemm import Gemm, gemm, is_grouped, padded, segmented
from nuvec.lowering.operands import Instruction, Operand, Program, Reduction, divide_up

# Up to this many rows, a matmul's time is that of reading the other matrix.
FEW_ROWS = 4
# Up to so many terms, a matmul that fills no tiles takes the time of its longest chain of loads.
THIN_SIDE, THIN_TERMS = 8, 2**19
NARROW_SUMS, NARROW_DEPTHS = 4096, range(256, 1025)


def _gemv(planner: GpuPlanner, p: Gemm) -> None:
    if p.b_transposed:
        chunk, columns = 16 // p.out.dtype.size, THREADS // SIMD
        aligned = p.k % chunk == 0 and p.a.in_chunks(chunk) and p.b.mT.in_chunks(chunk)
    else:
        aligned, columns = p.b.in_chunks(4), 32
    rows, index = FEW_ROWS if 1 < p.m <= FEW_ROWS else 1, index_type(p.a, p.b, p.out)
    shader = kernels.gemv(p.b_transposed, p.out.dtype.name, rows, aligned, index)
    groups = math.prod(p.batch) * divide_up(p.m, rows) * divide_up(p.n, columns)
    planner.launch(shader, p.block(), [*p.inputs, p.out], groups)


def _launch(planner: GpuPlanner, p: Gemm, b: blocking.Blocking, tables: list[Operand]) -> None:
    aligned = p.is_in_chunks and p.out.dtype in FLOATS
    blocking.launch(
        planner, b, "dense" if aligned else "unaligned",
        lambda tiling: tilings.gemm(tiling, p.out.dtype.name, p.variant, aligned),
        [p.a, p.b, *tables], gemm=p.block(),
    )  # fmt: skip


def _in_whole_chunks(planner: GpuPlanner, x: Operand, transposed: bool) -> Operand:
    chunk, (rows, columns) = 16 // x.dtype.size, x.shape
    shape = (rows + -rows % chunk, columns) if transposed else (rows, columns + -columns % chunk)
    return padded(planner, x, shape, transposed)


def tiled(planner: GpuPlanner, p: Gemm) -> None:
    cut = blocking.by_matrices(p.a, p.out, p.n)
    if p.repays_copies and p.out.dtype in FLOATS and not (p.chosen or p.is_in_chunks):
        a = _in_whole_chunks(planner, p.a, p.a_transposed)
        b = _in_whole_chunks(planner, p.b, p.b_transposed)
        p = p._replace(a=a, b=b, a_step=a.strides[p.a_transposed], b_step=b.strides[p.b_transposed])
    _launch(planner, p, cut, [p.chosen or p.a, p.a])


def _grouped(planner: GpuPlanner, p: Gemm) -> None:
    assert p.chosen
    _launch(planner, p, *blocking.by_runs(planner, p.a, p.chosen, p.b.shape[0], p.out))


def _segmented(planner: GpuPlanner, p: Gemm) -> None:
    assert p.chosen
    cut = blocking.by_matrices(p.a, p.out, p.n)._replace(schedule=blocking.BY_SEGMENTS)
    _launch(planner, p, cut, [p.chosen, p.a])


def _by_terms(planner: GpuPlanner, p: Gemm) -> None:
    """For thin matrices, and for elements whose blocks would not fit in threadgroup memory."""
    b, shape = p.b, (*p.batch, p.m, p.k, p.n)
    if p.chosen:
        b = planner.scratch(b.dtype, (*p.batch, p.k, p.n))
        planner.run("Gather", [p.b, p.chosen], [b], SimpleNamespace(folded=False, axes=1))
    a = p.a.part(shape, 0, (*p.a.strides, 0))
    b = b.part(shape, 0, (*b.strides[:-2], 0, *b.strides[-2:]))
    program = Program(shape, (a, b), (Instruction("Multiply", p.out.dtype, (0, 1)),))
    planner.reduce(program, Reduction("sum", 2, p.out.size // p.n, p.k, p.n), p.out)


def _has_thin_shape(m: int, n: int, k: int, out: Operand) -> bool:
    return min(m, n, k) <= THIN_SIDE and out.size * k <= THIN_TERMS


def _is_thin(p: Gemm) -> bool:
    return _has_thin_shape(p.m, p.n, p.k, p.out) and p.out.is_row_major


def _addmm(planner: GpuPlanner, task: Task) -> None:
    """All kernels take the addend but the thin one, whose float32 loses nothing by a store."""
    out = task.out
    planner.add_on_the_way(task.inputs[2], out)
    planner.run("Matmul", task.inputs[:2], [out])
    if addend := planner.addend:
        planner.drop_addend()
        total = Instruction("Add", out.dtype, (0, 1))
        planner.map(Program(out.shape, (out, addend), (total,), ((2, out),)))


def _is_not_thin(task: Task) -> bool:
    """After a thin matmul, the sum is better left to fuse with the work that follows it."""
    out, k = task.out, task.inputs[0].shape[-1]
    m, n = out.shape[-2:]
    return not (_has_thin_shape(m, n, k, out) and out.dtype is float32 and out.size > FEW_ROWS * n)


def _is_narrow(p: Gemm) -> bool:
    return p.variant == "nt" and p.out.size <= NARROW_SUMS and p.k in NARROW_DEPTHS


THIN = Candidate("thin", _by_terms, _is_thin, gemm, [float32])
NARROW = Candidate("GEMV by rows", _gemv, _is_narrow, gemm, FLOATS)
GEMV = Candidate("GEMV", _gemv, lambda p: p.m <= FEW_ROWS and not p.a_transposed, gemm, FLOATS)
_TILED_TYPES = (*FLOATS, float64, complex64)
GENERAL = [
    Candidate("tiled GEMM", tiled, form=gemm, dtypes=_TILED_TYPES),
    Candidate("fused sum", _by_terms, form=gemm),
]
CANDIDATES = {
    "Matmul": [GEMV, THIN, NARROW, *GENERAL],
    "AddMM": [Candidate("by a matmul", _addmm, _is_not_thin, dtypes=FLOATS)],
    "GatherMM": [Candidate("grouped GEMM", _grouped, is_grouped, gemm, FLOATS), GEMV, *GENERAL],
    "SegmentedMM": [Candidate("tiled GEMM", _segmented, form=segmented, dtypes=_TILED_TYPES)],
}
