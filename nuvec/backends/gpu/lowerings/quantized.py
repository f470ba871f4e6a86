"""Packed matrices, and matmuls with them."""

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.kernels import BLOCK
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import THREADS, Shader
from nuvec.lowering.candidates import FLOATS, Candidate
from nuvec.lowering.operands import Operand, divide_up
from nuvec.lowering.quantized import Packed, QuantizedGemm, quantized_gemm, unpacking

# Up to this many rows, each reads a packed matrix by itself.
FEW_ROWS = 8
GEMV_COLUMNS = 16  # of one threadgroup


def _dequantize(planner: GpuPlanner, problem: tuple[Packed, Operand]) -> None:
    w, out = problem
    shader = kernels.dequantize(out.dtype.name)
    planner.launch(shader, w.block(), [*w.inputs, out], divide_up(out.size // 8, THREADS))


def launch(planner: GpuPlanner, p: QuantizedGemm, shader: Shader, rows: int, columns: int) -> None:
    """With a threadgroup for each block of that many rows and columns."""
    width = p.out.shape[-1]
    groups = p.out.size // (p.rows * width) * divide_up(p.rows, rows) * divide_up(width, columns)
    planner.launch(shader, p.block(), [*p.inputs, p.out], groups)


def _gemv(planner: GpuPlanner, p: QuantizedGemm) -> None:
    launch(planner, p, kernels.quantized_gemv(p.out.dtype.name, p.w.packing), 1, GEMV_COLUMNS)


def _gemm(planner: GpuPlanner, p: QuantizedGemm) -> None:
    launch(planner, p, kernels.quantized_gemm(p.out.dtype.name, p.transposed), BLOCK, BLOCK)


CANDIDATES = {
    "Dequantize": [Candidate("unpack", _dequantize, form=unpacking)],
    "QuantizedMatmul": [
        Candidate(
            "GEMV", _gemv, lambda p: p.transposed and p.rows <= FEW_ROWS, quantized_gemm, FLOATS
        ),
        Candidate("tiled GEMM", _gemm, form=quantized_gemm, dtypes=FLOATS),
    ],
}
