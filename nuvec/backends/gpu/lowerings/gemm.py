"""Dense matmuls."""

import math
from types import SimpleNamespace

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.kernels import BLOCK
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.core.dtype import complex128
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.gemm import Gemm, gemm
from nuvec.lowering.operands import Instruction, Program, Reduction, divide_up

# Up to this many rows, a matmul's time is that of reading the other matrix.
FEW_ROWS = 4


def _gemv(planner: GpuPlanner, p: Gemm) -> None:
    if p.b_transposed:
        chunk, columns = 16 // p.out.dtype.size, THREADS // SIMD
        aligned = p.k % chunk == 0 and p.a.in_chunks(chunk) and p.b.mT.in_chunks(chunk)
    else:
        aligned, columns = p.b.in_chunks(4), 32
    rows, index = 1 if p.m == 1 else FEW_ROWS, index_type(p.a, p.b, p.out)
    shader = kernels.gemv(p.b_transposed, p.out.dtype.name, rows, aligned, index)
    groups = math.prod(p.batch) * divide_up(p.n, columns)
    planner.launch(shader, p.block(), [*p.inputs, p.out], groups)


def _tiled(planner: GpuPlanner, p: Gemm) -> None:
    shader = kernels.gemm(p.variant, p.out.dtype.name, index_type(p.a, p.b, p.out))
    groups = math.prod(p.batch) * divide_up(p.m, BLOCK) * divide_up(p.n, BLOCK)
    planner.launch(shader, p.block(), [*p.inputs, p.out], groups)


def _by_terms(planner: GpuPlanner, p: Gemm) -> None:
    """For elements whose blocks would not fit in threadgroup memory."""
    b, shape = p.b, (*p.batch, p.m, p.k, p.n)
    if p.chosen:
        b = planner.scratch(b.dtype, (*p.batch, p.k, p.n))
        planner.run("Gather", [p.b, p.chosen], [b], SimpleNamespace(folded=False, axes=1))
    a = p.a.part(shape, 0, (*p.a.strides, 0))
    b = b.part(shape, 0, (*b.strides[:-2], 0, *b.strides[-2:]))
    program = Program(shape, (a, b), (Instruction("Multiply", p.out.dtype, (0, 1)),))
    planner.reduce(program, Reduction("sum", 2, p.out.size // p.n, p.k, p.n), p.out)


GEMV = Candidate("GEMV", _gemv, lambda p: p.m <= FEW_ROWS and not p.a_transposed, gemm, FLOATS)
GENERAL = [
    Candidate("tiled GEMM", _tiled, lambda p: p.out.dtype is not complex128, gemm),
    Candidate("fused sum", _by_terms, form=gemm),
]
CANDIDATES = {"Matmul": [GEMV, *GENERAL], "GatherMM": [GEMV, *GENERAL]}
