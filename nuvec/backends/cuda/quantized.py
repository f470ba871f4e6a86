"""Matmuls with packed matrices on tensor cores: the kernels, and their candidates."""

import itertools
from collections.abc import Callable, Iterator

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings.quantized import launch
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.candidates import FLOATS, FLOATS_16, Candidate, Task
from nuvec.lowering.quantized import (
    QuantizedGemm,
    has_one_matrix,
    quantized_gemm,
    unpack_and_multiply,
)

_COLUMNS, _ROW_COLUMNS = 32, 16
_FILES = "packed.metal tensor_cores.h tensor_quantized.h"
# Up to this many rows, the time is that of reading the matrix.
SOME_ROWS = 32
# Beyond this many, cuBLASLt repays unpacking it: beside `mma.sync` or floats, and beside wgmma.
MANY_ROWS = {False: 128, True: 512}
MOST_UNPACKED = 1 << 28  # bytes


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


def catalogue() -> Iterator[Shader]:
    yield from map(_row_shader, kernels.FLOATS_16)
    grid = itertools.product(kernels.FLOATS_16, kernels.PACKINGS, (1, 4))
    yield from itertools.starmap(_shader, grid)


def _is_one_row_of_4_bits(p: QuantizedGemm) -> bool:
    return p.transposed and p.rows == 1 and (p.w.format.mode, p.w.format.bits) == ("affine", 4)


def _one_row(planner: GpuPlanner, p: QuantizedGemm) -> None:
    launch(planner, p, _row_shader(p.out.dtype.name), 1, _ROW_COLUMNS)


def _has_some_rows(p: QuantizedGemm) -> bool:
    return p.transposed and 1 < p.rows <= SOME_ROWS


def _rows(planner: GpuPlanner, p: QuantizedGemm) -> None:
    tiles = 1 if p.rows <= 8 else 4
    launch(planner, p, _shader(p.out.dtype.name, p.w.packing, tiles), 8 * tiles, _COLUMNS)


def candidates(has_blas: Callable[[], bool], hopper: bool) -> list[Candidate]:
    def has_many_rows(task: Task) -> bool:
        x, many = task.inputs[0], MANY_ROWS[hopper and task.out.dtype.size == 2]
        small = x.shape[-1] * task.out.shape[-1] * x.dtype.size <= MOST_UNPACKED
        return has_one_matrix(task) and small and x.size > many * x.shape[-1] and has_blas()

    form = quantized_gemm
    return [
        Candidate("unpack", unpack_and_multiply, has_many_rows, dtypes=FLOATS),
        Candidate("tensor-core GEMV", _one_row, _is_one_row_of_4_bits, form, FLOATS_16),
        Candidate("tensor cores", _rows, _has_some_rows, form, FLOATS_16),
    ]
