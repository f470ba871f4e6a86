"""Matmuls with packed matrices on tensor cores: the kernels, and their candidates."""

import itertools
import os
from collections.abc import Iterator

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings.quantized import launch
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS_16, Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.quantized import QuantizedGemm, quantized_gemm

_COLUMNS, _ROW_COLUMNS, _GATHERED_COLUMNS = 32, 16, 64
# Fewer choices would leave a GPU idle, and each SIMD group looks through all of them.
_CHOICES, _CHOICES_EACH = range(32, 1025), 8
_WEIGHTS = "packed.metal tensor_cores.h tensor_weights.h"
_FILES = f"{_WEIGHTS} tensor_quantized.h"
# Up to this many rows, the time is that of reading the matrix.
SOME_ROWS = 32


def _shader(dtype: str, packing: tuple[int, int], tiles: int) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("qmm_tensor", kernels.packing_name(*packing), dtype, f"r{8 * tiles}"),
        _FILES, "tensor_quantized", (t, *packing, tiles),
        reads=kernels.packed_inputs(dtype), writes=[t], params="QuantizedParams",
        scratch=("float", f"{64 * tiles} * kTensorColumns"), takes_epilogue=True,
    )  # fmt: skip


def _row_shader(dtype: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("qmv_tensor_int4", dtype), _FILES, "tensor_quantized_row", (t,),
        reads=kernels.packed_inputs(dtype), writes=[t], params="QuantizedParams",
        scratch=("float", "kThreads / kSimd * kRowColumns"), waits_itself=True, takes_epilogue=True,
    )  # fmt: skip


def _gathered_shader(dtype: str, packing: tuple[int, int]) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("qmv_gathered", kernels.packing_name(*packing), dtype),
        f"{_WEIGHTS} gathered_quantized.h", "gathered_quantized", (t, *packing),
        reads=kernels.packed_inputs(dtype), writes=[t], params="QuantizedParams",
        threads=2 * _GATHERED_COLUMNS, takes_epilogue=True,
    )  # fmt: skip


def catalogue() -> Iterator[Shader]:
    yield from itertools.starmap(
        _gathered_shader, itertools.product(kernels.FLOATS_16, kernels.PACKINGS)
    )
    yield from map(_row_shader, kernels.FLOATS_16)
    grid = itertools.product(kernels.FLOATS_16, kernels.PACKINGS, (1, 4))
    yield from itertools.starmap(_shader, grid)


def _is_one_row_of_4_bits(p: QuantizedGemm) -> bool:
    return p.transposed and p.rows == 1 and (p.w.format.mode, p.w.format.bits) == ("affine", 4)


V = dict(
    old=not os.environ.get("QMV_ROW"),
    warps=8,
    before=1,
    lead=0,
    pf=0,
    load=0,
    paired=1,
    per=2,
    pipe=0,
    guess=0,
    res=2,
)


def _new_shader(dtype, units, paired):
    t = STORED_TYPES[dtype]
    v = (units, paired, V["warps"], V["pipe"], V["load"], V["pf"])
    return call(
        label("qmv_row_int4", dtype, "".join(str(int(i)) for i in (*v, V["res"]))), f"{_WEIGHTS} quantized_row.h", "quantized_row", (t, *v),
        reads=kernels.packed_inputs(dtype), writes=[t], params="QuantizedRowParams", threads=32 * V["warps"], resident=V["res"],
        scratch=("float", f"{V['warps']} * kMostTiles * kSliceRows"), waits_itself=True, takes_epilogue=True,
    )  # fmt: skip


def _one_row(planner: GpuPlanner, p: QuantizedGemm) -> None:
    if not V["old"] and p.x.shape[-1] >= 512:
        n = p.out.shape[-1]
        tiles = min(8, divide_up(p.out.size // n * divide_up(n, 16), int(132 * V["per"])))
        paired = bool(
            V["paired"]
            and p.w.format.group <= 64
            and p.w.scales.aligned
            and p.w.biases.aligned
            and p.w.scales.shape[-1] % 2 == 0
        )
        b = pack(
            "QuantizedRowParams",
            packed=p.block(),
            height=16 * tiles,
            across=divide_up(n, 16 * tiles),
            before=V["before"],
            lead=V["lead"],
            guess=V["guess"] * p.w.shape[0],
        )
        planner.launch(
            _new_shader(p.out.dtype.name, min(2, p.w.format.group // 32), paired),
            b,
            [*p.inputs, p.out],
            p.out.size // n * divide_up(n, 16 * tiles),
        )
        return
    launch(planner, p, _row_shader(p.out.dtype.name), 1, _ROW_COLUMNS)


def _has_some_rows(p: QuantizedGemm) -> bool:
    return p.transposed and 1 < p.rows <= SOME_ROWS


def _rows(planner: GpuPlanner, p: QuantizedGemm) -> None:
    tiles = 1 if p.rows <= 8 else 4
    launch(planner, p, _shader(p.out.dtype.name, p.w.packing, tiles), 8 * tiles, _COLUMNS)


def _has_few_choices_each(p: QuantizedGemm) -> bool:
    count = p.chosen.size if p.chosen and p.transposed and p.rows == 1 else 0
    return count in _CHOICES and count <= _CHOICES_EACH * p.w.shape[0]


def _gathered(planner: GpuPlanner, p: QuantizedGemm) -> None:
    launch(planner, p, _gathered_shader(p.out.dtype.name, p.w.packing), 1, _GATHERED_COLUMNS)


GATHERED = Candidate("gathered GEMV", _gathered, _has_few_choices_each, quantized_gemm, FLOATS_16)
ONE_ROW = Candidate("tensor-core GEMV", _one_row, _is_one_row_of_4_bits, quantized_gemm, FLOATS_16)
ROWS = Candidate("tensor cores", _rows, _has_some_rows, quantized_gemm, FLOATS_16)
