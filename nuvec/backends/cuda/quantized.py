"""Matmuls with packed matrices on tensor cores: the kernels, and their candidates."""

import functools
import itertools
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

_COLUMNS, _GATHERED_COLUMNS = 32, 64
_SLICE_ROWS, _SLICE_DEPTH, _MOST_TILES = 16, 512, 8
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


def _row_shader(dtype: str, piece: int, paired: bool) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("qmv_tensor_int4", dtype, f"p{piece}", "paired" * paired),
        f"{_WEIGHTS} quantized_row.h", "quantized_row", (t, piece // 32, paired),
        reads=kernels.packed_inputs(dtype), writes=[t], params="QuantizedRowParams",
        scratch=("float", "kThreads / kSimd * kMostTiles * kSliceRows"), waits_itself=True,
        takes_epilogue=True, resident=2,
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
    rows = itertools.product(kernels.FLOATS_16, (32, 64), (False, True))
    yield from itertools.starmap(_row_shader, rows)
    grid = itertools.product(kernels.FLOATS_16, kernels.PACKINGS, (1, 4))
    yield from itertools.starmap(_shader, grid)


def _is_one_row_of_4_bits(p: QuantizedGemm) -> bool:
    plain = (p.w.format.mode, p.w.format.bits) == ("affine", 4)
    return p.transposed and p.rows == 1 and plain and p.x.shape[-1] >= _SLICE_DEPTH


def _one_row(cores: int, planner: GpuPlanner, p: QuantizedGemm) -> None:
    """Two threadgroups fit a core, and if they can, all run at once."""
    width, w = p.out.shape[-1], p.w
    batch, piece = p.out.size // width, min(w.format.group, 64)
    tiles = divide_up(batch * divide_up(width, _SLICE_ROWS), 2 * cores)
    height = _SLICE_ROWS * min(tiles, _MOST_TILES)
    across = divide_up(width, height)
    in_words = w.scales.in_chunks(2) and w.biases.in_chunks(2)
    planner.launch(
        _row_shader(p.out.dtype.name, piece, in_words and piece == w.format.group),
        pack("QuantizedRowParams", packed=p.block(), height=height, across=across),
        [*p.inputs, p.out],
        batch * across,
    )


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
ROWS = Candidate("tensor cores", _rows, _has_some_rows, quantized_gemm, FLOATS_16)


def one_row(cores: int) -> Candidate:
    lower = functools.partial(_one_row, cores)
    return Candidate("tensor-core GEMV", lower, _is_one_row_of_4_bits, quantized_gemm, FLOATS_16)
