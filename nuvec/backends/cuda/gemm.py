"""Short matmuls: a few rows in 16-bit floats, as in decoding a batch, and small float32 ones.

A library's kernels cost several times as much to launch, and overlap with no other kernel.
"""

import functools
import itertools
from collections.abc import Iterator

from nuvec.backends.gpu import blocking, kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import float32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS_16, Candidate
from nuvec.lowering.gemm import Gemm, gemm
from nuvec.lowering.operands import divide_up

_FILES = "tensor_cores.h tensor_rows.h staged_gemm.h"
_ROWS, _CHUNK = (16, 32), 8
# By a threadgroup's columns: the depth of a stage, and the stages. They fit in 99 KiB.
_STAGES = {16: (256, 4), 32: (256, 3), 64: (128, 3)}
# Split-K costs a second kernel, which a piece of less than this would not repay.
_LEAST_PIECE = 2048
# In float32: the side of a block, its stages, and the depths and multiplications that it serves.
_SIDE, _SMALL_STAGES, _DEPTHS, _MOST_WORK = 32, 3, range(64, 1025), 2**27


def _shader(dtype: str, rows: int, columns: int, in_pieces: bool) -> Shader:
    t, (depth, stages) = STORED_TYPES[dtype], _STAGES[columns]
    return call(
        label("gemv_tensor", dtype, f"r{rows}", f"c{columns}", "pieces" * in_pieces),
        f"{_FILES} tensor_gemv.h", "tensor_gemv", (t, rows, columns, depth, stages),
        reads=[t, t], writes=["float" if in_pieces else t], params="SplitGemmParams",
        scratch=("Bits128", str(stages * (rows + columns) * (depth // _CHUNK + 1))),
        takes_epilogue=True,
    )  # fmt: skip


def _small_shader(variant: str) -> Shader:
    return call(
        label("gemm_small", variant, "float32"), f"{_FILES} small_gemm.h", "small_gemm",
        (variant[0] == "t", variant[1] == "t", _SMALL_STAGES),
        reads=["float", "float"], writes=["float"], params="SplitGemmParams",
        scratch=("Bits128", str(_SMALL_STAGES * 2 * _SIDE * 33)), takes_epilogue=True,
    )  # fmt: skip


def catalogue() -> Iterator[Shader]:
    grid = itertools.product(kernels.FLOATS_16, _ROWS, _STAGES, (False, True))
    yield from itertools.starmap(_shader, grid)
    yield from map(_small_shader, ("nn", "nt", "tn", "tt"))


def _is_one_in_whole_chunks(p: Gemm) -> bool:
    runs = (p.m if p.a_transposed else p.k, p.k if p.b_transposed else p.n, p.a_step, p.b_step)
    whole = all(n * p.out.dtype.size % 16 == 0 and n < kernels.WIDEST_STEP for n in runs)
    return whole and p.a.aligned and p.b.aligned and not p.batch and p.n < 2**31


def _block(p: Gemm, piece: int) -> bytes:
    return pack(
        "SplitGemmParams", m=p.m, n=p.n, k=p.k, a_step=p.a_step, b_step=p.b_step, piece=piece
    )


def _is_small(p: Gemm) -> bool:
    return p.k in _DEPTHS and p.m * p.n * p.k <= _MOST_WORK and _is_one_in_whole_chunks(p)


def _small(planner: GpuPlanner, p: Gemm) -> None:
    groups = divide_up(p.m, _SIDE) * divide_up(p.n, _SIDE)
    planner.launch(_small_shader(p.variant), _block(p, p.k), [p.a, p.b, p.out], groups)


def _has_few_rows(p: Gemm) -> bool:
    return p.variant == "nt" and p.m <= max(_ROWS) and _is_one_in_whole_chunks(p)


def _few_rows(cores: int, planner: GpuPlanner, p: Gemm) -> None:
    rows, out = next(r for r in _ROWS if r >= p.m), p.out
    # Each threadgroup reads a piece of all of `a`, so it takes all the columns that idle no core.
    pieces = max(1, min(p.k // _LEAST_PIECE, round(cores * max(_STAGES) / p.n)))
    columns = max(c for c in _STAGES if c == min(_STAGES) or pieces * p.n / c >= 0.9 * cores)
    piece = divide_up(p.k, pieces * 256) * 256
    pieces = divide_up(p.k, piece)
    target = out if pieces == 1 else planner.scratch(float32, (pieces, p.m * p.n))
    planner.launch(
        _shader(out.dtype.name, rows, columns, pieces > 1),
        _block(p, piece),
        [p.a, p.b, target],
        pieces * divide_up(p.n, columns),
    )
    if pieces > 1:
        blocking.join_pieces(planner, target, out)


def candidates(cores: int) -> list[Candidate]:
    return [
        Candidate("small GEMM", _small, _is_small, gemm, [float32]),
        Candidate("few rows", functools.partial(_few_rows, cores), _has_few_rows, gemm, FLOATS_16),
    ]
