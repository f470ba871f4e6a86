"""Matmuls, dense and quantized."""

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import bfloat16
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS, Candidate, Task
from nuvec.lowering.gemm import Gemm, gemm, is_grouped, segmented
from nuvec.lowering.operands import Operand
from nuvec.lowering.quantized import (
    Packed,
    QuantizedGemm,
    is_thin,
    quantized_gemm,
    quantizing,
    unpacking,
)
from nuvec.lowering.walk import BATCH, walk, walkable

# Up to this many rows a GEMV is faster. It unpacks a quantized matrix in registers, once for each.
FEW_ROWS, FEW_PACKED_ROWS, FEW_ROWS_BESIDE_AMX = 8, 16, 4


def _few_rows(p: Gemm | QuantizedGemm) -> int:
    transposed = p.b_transposed if isinstance(p, Gemm) else p.transposed
    if transposed and p.out.dtype is bfloat16 and library.has_amx():
        return FEW_ROWS_BESIDE_AMX
    return FEW_ROWS if isinstance(p, Gemm) else FEW_PACKED_ROWS * transposed


def _has_few_rows(p: Gemm) -> bool:
    return p.m <= _few_rows(p) and not p.a_transposed


def _gemv(planner: CpuPlanner, p: Gemm) -> None:
    planner.launch(f"gemv.{p.out.dtype.name}", p.block(), p.inputs, [p.out])


def _with_blas(p: Gemm) -> bytes:
    if max(p.n, p.k, p.a_step, p.b_step) >= 1 << 31:
        raise ValueError(
            f"[matmul] BLAS takes rows of under 2^31 elements; the shapes are {p.a.shape} and "
            f"{p.b.shape}."
        )
    return p.block() + library.blas_for_gemm(p.out.dtype)


def _gemm(planner: CpuPlanner, p: Gemm) -> None:
    planner.launch(f"gemm.{p.out.dtype.name}", _with_blas(p), p.inputs, [p.out])


def _with_addend(planner: CpuPlanner, task: Task) -> None:
    p, c = gemm(planner, task._replace(inputs=task.inputs[:2])), task.inputs[2]
    c = c.broadcast(p.out.shape)
    if c.shape[-1] != p.n:  # its columns have become rows
        c = planner.contiguous(c).part((c.size // p.n, p.n))
    if c.strides[-1] not in (0, 1):
        own = tuple(n if stride else 1 for n, stride in zip(c.shape, c.strides, strict=True))
        c = planner.copied(c._replace(shape=own)).broadcast(c.shape)
    c = walkable(planner, c, slice(-1))
    addend = pack("AddendParams", rows=walk(c, slice(-1)), has_columns=c.strides[-1] != 0)
    kernel, block = ("gemv", p.block()) if _has_few_rows(p) else ("gemm", _with_blas(p))
    planner.launch(f"{kernel}.{p.out.dtype.name}", block + addend, [p.a, p.b, c], [p.out])


def _by_groups(
    planner: CpuPlanner, inputs: list[Operand], out: Operand, kernel: str, few_rows: int, one: bytes
) -> None:
    """`kernel` names the GEMV and the GEMM, whose parameters for `one` group follow."""
    x, matrices, chosen = inputs[0], inputs[1].shape[0], inputs[-1]
    block = pack(
        "GroupedParams",
        batch=chosen.size, m=x.shape[-2], n=out.shape[-1], k=x.shape[-1], item=x.dtype.size,
        step=x.strides[-2], offsets=walk(x, BATCH), matrices=matrices, few_rows=few_rows,
        gemv=library.address(kernel.format("gemv")), gemm=library.address(kernel.format("gemm")),
    )  # fmt: skip
    planner.launch("grouped_gemm", block + one, inputs, [out])


def _grouped(planner: CpuPlanner, p: Gemm) -> None:
    one = _with_blas(p._replace(a=p.a.part((p.m, p.k)), a_step=p.k, batch=()))
    _by_groups(planner, p.inputs, p.out, f"{{}}.{p.out.dtype.name}", _few_rows(p), one)


def _segmented(planner: CpuPlanner, p: Gemm) -> None:
    kernel = library.address(f"gemm.{p.out.dtype.name}")
    block = pack("SegmentedParams", segments=p.batch[0], item=p.out.dtype.size, gemm=kernel)
    one = _with_blas(p._replace(batch=(), chosen=None))
    planner.launch("segmented_gemm", block + one, p.inputs, [p.out])


def _variant(w: Packed, out: Operand) -> str:
    return f"{'int' if w.format.mode == 'affine' else 'fp'}{w.format.bits}.{out.dtype.name}"


def _quantize(planner: CpuPlanner, task: Task) -> None:
    x, block = quantizing(planner, task)
    planner.launch(f"quantize.{x.dtype.name}", block, [x], list(task.outputs))


def _thin(planner: CpuPlanner, task: Task) -> None:
    p = quantized_gemm(planner, task, aligned=False)
    planner.launch(f"quantized_thin.{_variant(p.w, p.out)}", p.block(), p.inputs, [p.out])


def _dequantize(planner: CpuPlanner, problem: tuple[Packed, Operand]) -> None:
    w, out = problem
    planner.launch(f"dequantize.{_variant(w, out)}", w.block(), w.inputs, [out])


def _quantized_gemv(planner: CpuPlanner, p: QuantizedGemm) -> None:
    planner.launch(f"quantized_gemv.{_variant(p.w, p.out)}", p.block(), p.inputs, [p.out])


def _quantized_gemm(planner: CpuPlanner, p: QuantizedGemm) -> None:
    block = p.block() + library.blas_for_gemm(p.out.dtype)
    planner.launch(f"quantized_gemm.{_variant(p.w, p.out)}", block, p.inputs, [p.out])


def _quantized_grouped(planner: CpuPlanner, p: QuantizedGemm) -> None:
    one = p._replace(x=p.x.part(p.x.shape[-2:])).block() + library.blas_for_gemm(p.out.dtype)
    kernel = f"quantized_{{}}.{_variant(p.w, p.out)}"
    _by_groups(planner, p.inputs, p.out, kernel, _few_rows(p), one)


_DENSE = [
    Candidate("GEMV", _gemv, _has_few_rows, gemm, FLOATS),
    Candidate("GEMM", _gemm, form=gemm),
]

CANDIDATES = {
    "Matmul": _DENSE,
    "AddMM": [Candidate("with its addend", _with_addend, dtypes=FLOATS)],
    "GatherMM": [Candidate("grouped GEMM", _grouped, is_grouped, gemm, FLOATS), *_DENSE],
    "SegmentedMM": [Candidate("GEMM", _segmented, form=segmented)],
    "Quantize": [Candidate("by groups", _quantize, dtypes=FLOATS)],
    "Dequantize": [Candidate("unpack", _dequantize, form=unpacking)],
    "QuantizedMatmul": [
        Candidate("thin matrices", _thin, is_thin, dtypes=FLOATS),
        Candidate(
            "grouped GEMM", _quantized_grouped, QuantizedGemm.is_grouped, quantized_gemm, FLOATS
        ),
        Candidate(
            "GEMV", _quantized_gemv, lambda p: p.rows <= _few_rows(p), quantized_gemm, FLOATS
        ),
        Candidate("GEMM", _quantized_gemm, form=quantized_gemm, dtypes=FLOATS),
    ],
}
