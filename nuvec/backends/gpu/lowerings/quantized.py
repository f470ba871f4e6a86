"""Packed matrices, and matmuls with them."""

import math

from nuvec.backends.gpu import blocking, kernels, tilings
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader
from nuvec.core.dtype import float32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.operands import Operand, divide_up
from nuvec.lowering.quantized import (
    Packed,
    QuantizedGemm,
    is_thin,
    packing_of,
    quantized_gemm,
    quantizing,
    unpacking,
)

# Up to this many rows, each reads a packed matrix by itself.
FEW_ROWS = 8
GEMV_COLUMNS = 16  # of one threadgroup
_THIN_PIECE = 512  # the rows of a thin matrix that one threadgroup takes
_UNPACKED = 32  # the values of one thread


def _quantize(planner: GpuPlanner, task: Task) -> None:
    x, block = quantizing(planner, task)
    groups = divide_up(x.size, 8 * THREADS)
    planner.launch(kernels.quantize(x.dtype.name), block, [x, *task.outputs], groups)


def dequantize(planner: GpuPlanner, problem: tuple[Packed, Operand]) -> None:
    w, out = problem
    size = math.prod(w.shape[-2:])
    groups = out.size // size * divide_up(size, _UNPACKED * THREADS)
    planner.launch(
        kernels.dequantize(out.dtype.name, w.packing), w.block(), [*w.inputs, out], groups
    )


def launch(planner: GpuPlanner, p: QuantizedGemm, shader: Shader, rows: int, columns: int) -> None:
    """With a threadgroup for each block of that many rows and columns."""
    width = p.out.shape[-1]
    groups = p.out.size // (p.rows * width) * divide_up(p.rows, rows) * divide_up(width, columns)
    planner.launch(shader, p.block(), [*p.inputs, p.out], groups)


def _gemv(planner: GpuPlanner, p: QuantizedGemm) -> None:
    launch(planner, p, kernels.quantized_gemv(p.out.dtype.name, p.w.packing), 1, GEMV_COLUMNS)


def _in_whole_chunks(planner: GpuPlanner, p: QuantizedGemm) -> QuantizedGemm:
    """The rows of `x`, which may have any length unless the matrix is transposed, end in zeros."""
    chunk, (*outer, depth) = 16 // p.x.dtype.size, p.x.shape
    if depth % chunk == 0:
        return p
    padded = planner.scratch(p.x.dtype, (*outer, divide_up(depth, chunk) * chunk))
    planner.clear(padded)
    return p._replace(x=planner.copy(p.x, padded._replace(shape=p.x.shape)))


def _tiled(planner: GpuPlanner, p: QuantizedGemm) -> None:
    p = _in_whole_chunks(planner, p)
    if p.chosen and p.is_grouped():
        cut, tables = blocking.by_runs(planner, p.x, p.chosen, p.w.shape[0], p.out)
    else:
        cut, tables = blocking.by_matrices(p.x, p.out, p.out.shape[-1]), [p.chosen or p.x, p.x]
    blocking.launch(
        planner, cut, "packed",
        lambda tiling: tilings.quantized_gemm(tiling, p.out.dtype.name, p.w.packing, p.transposed),
        [p.x, *p.w.inputs, *tables], packed=p.block(),
    )  # fmt: skip


def launch_thin(planner: GpuPlanner, task: Task, shader: Shader, rows: int) -> None:
    """With a threadgroup for that many rows, and a piece of a matrix."""
    p, out = quantized_gemm(planner, task, aligned=task.params.transposed), task.out
    pieces = divide_up(p.w.shape[-2], _THIN_PIECE)
    is_split = pieces > 1 and not p.transposed
    partials = planner.scratch(float32, (pieces, out.size)) if is_split else out
    planner.launch(
        shader,
        p.block(),
        [*p.inputs, partials, partials if is_split else out],
        math.prod(p.x.shape[:-2]) * pieces * divide_up(p.rows, rows),
    )
    if is_split:
        block = pack("PiecesParams", pieces=pieces, size=out.size)
        shader = kernels.join_many_pieces(out.dtype.name)
        planner.launch(shader, block, [partials, out], divide_up(out.size, SIMD))


def _thin(planner: GpuPlanner, task: Task) -> None:
    packing, transposed = packing_of(task.params.format), task.params.transposed
    launch_thin(planner, task, kernels.quantized_thin(task.out.dtype.name, packing, transposed), 4)


def _has_few_rows(p: QuantizedGemm) -> bool:
    return p.transposed and p.rows <= FEW_ROWS


GROUPED = Candidate("grouped GEMM", _tiled, QuantizedGemm.is_grouped, quantized_gemm, FLOATS)
THIN = Candidate("thin matrices", _thin, is_thin, dtypes=FLOATS)
GEMV = Candidate("GEMV", _gemv, _has_few_rows, quantized_gemm, FLOATS)
TILED = Candidate("tiled GEMM", _tiled, form=quantized_gemm, dtypes=FLOATS)
CANDIDATES = {
    "Quantize": [Candidate("by groups", _quantize, dtypes=FLOATS)],
    "Dequantize": [Candidate("unpack", dequantize, form=unpacking)],
    "QuantizedMatmul": [THIN, GROUPED, GEMV, TILED],
}
