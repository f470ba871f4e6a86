"""Matmuls, dense and quantized, and the convolutions that come down to them."""

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import FEW_ROWS, CpuPlanner
from nuvec.lowering import convolution
from nuvec.lowering.blocks import words
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.gemm import Gemm, gemm
from nuvec.lowering.operands import Operand
from nuvec.lowering.quantized import Packed, QuantizedGemm, quantized_gemm, unpacking

BLAS_ROUTINES = {"float64": "dgemm", "complex64": "cgemm", "complex128": "zgemm"}
# Up to this many rows, a matmul unpacks its matrix in registers, once for each.
FEW_PACKED_ROWS = 16


def _gemv(planner: CpuPlanner, p: Gemm) -> None:
    planner.launch(f"gemv.{p.out.dtype.name}", p.block(), p.inputs, [p.out])


def _gemm(planner: CpuPlanner, p: Gemm) -> None:
    if max(p.n, p.k, p.a_step, p.b_step) >= 1 << 31:
        raise ValueError(
            f"[matmul] BLAS takes rows of under 2^31 elements; the shapes are {p.a.shape} and "
            f"{p.b.shape}."
        )
    name = p.out.dtype.name
    blas = words(*library.blas(BLAS_ROUTINES.get(name, "sgemm")))
    planner.launch(f"gemm.{name}", p.block() + blas, p.inputs, [p.out])


def _variant(w: Packed, out: Operand) -> str:
    return f"{'int' if w.format.mode == 'affine' else 'fp'}{w.format.bits}.{out.dtype.name}"


def _dequantize(planner: CpuPlanner, problem: tuple[Packed, Operand]) -> None:
    w, out = problem
    planner.launch(f"dequantize.{_variant(w, out)}", w.block(), w.inputs, [out])


def _quantized_gemv(planner: CpuPlanner, p: QuantizedGemm) -> None:
    planner.launch(f"quantized_gemv.{_variant(p.w, p.out)}", p.block(), p.inputs, [p.out])


def _quantized_gemm(planner: CpuPlanner, p: QuantizedGemm) -> None:
    block = p.block() + words(*library.blas("sgemm"))
    planner.launch(f"quantized_gemm.{_variant(p.w, p.out)}", block, p.inputs, [p.out])


def _im2col(planner: CpuPlanner, task: Task) -> None:
    planner.launch("im2col", task.params.block(1), task.inputs, task.outputs)


_DENSE = [
    Candidate("GEMV", _gemv, lambda p: p.m <= FEW_ROWS and not p.a_transposed, gemm, FLOATS),
    Candidate("GEMM", _gemm, form=gemm),
]

CANDIDATES = {
    "Matmul": _DENSE,
    "GatherMM": _DENSE,
    "Dequantize": [Candidate("unpack", _dequantize, form=unpacking)],
    "QuantizedMatmul": [
        Candidate(
            "GEMV",
            _quantized_gemv,
            lambda p: p.transposed and p.rows <= FEW_PACKED_ROWS,
            quantized_gemm,
            FLOATS,
        ),
        Candidate("GEMM by panels", _quantized_gemm, form=quantized_gemm, dtypes=FLOATS),
    ],
    "Im2col": [Candidate("gather", _im2col)],
    **convolution.CANDIDATES,
}
