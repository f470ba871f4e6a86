"""The short products: a few rows in 16-bit floats, as in decoding a batch, and small float32 ones.

A library's kernels cost several times as much to launch, and overlap with no other kernel.
"""

import itertools
from collections.abc import Iterator

from nuvec.backends.gpu.kernels import FLOATS_16, WIDEST_STEP, label
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader
from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import float32
from nuvec.lowering.operands import Operand, Program, Reduction, divide_up
from nuvec.lowering.shapes import Product, pack

_FILES = ("tensor_cores.h", "tensor_rows.h", "staged_gemm.h")
_ROWS, _CHUNK = (16, 32), 8
# By a threadgroup's columns: the depth of a stage, and the stages. They fit in 99 KiB.
_STAGES = {16: (256, 4), 32: (256, 3), 64: (128, 3)}
# Pieces of the depth cost a second kernel, which less than this would not repay.
_LEAST_PIECE = 2048
# In float32: the side of a block, its stages, and the depths and multiplications that it serves.
_SIDE, _SMALL_STAGES, _DEPTHS, _MOST_WORK = 32, 3, range(64, 1025), 2**27


def _shader(dtype: str, rows: int, columns: int, in_pieces: bool) -> Shader:
    t, (depth, stages) = STORED_TYPES[dtype], _STAGES[columns]
    return Shader(
        label("gemv_tensor", dtype, f"r{rows}", f"c{columns}", "pieces" * in_pieces),
        (*_FILES, "tensor_gemv.h"),
        (f"const {t}", f"const {t}", "float" if in_pieces else t),
        "SplitGemmParams",
        f"tensor_gemv<{t}, {rows}, {columns}, {depth}, {stages}>(b0, b1, b2, p, scratch, at);",
        ("Bits128", str(stages * (rows + columns) * (depth // _CHUNK + 1))),
    )


def _small_shader(variant: str) -> Shader:
    template = ", ".join(str(int(letter == "t")) for letter in variant)
    return Shader(
        label("gemm_small", variant, "float32"),
        (*_FILES, "small_gemm.h"),
        ("const float", "const float", "float"),
        "SplitGemmParams",
        f"small_gemm<{template}, {_SMALL_STAGES}>(b0, b1, b2, p, scratch, at);",
        ("Bits128", str(_SMALL_STAGES * 2 * _SIDE * 33)),
    )


def catalogue() -> Iterator[Shader]:
    grid = itertools.product(FLOATS_16, _ROWS, _STAGES, (False, True))
    yield from itertools.starmap(_shader, grid)
    yield from map(_small_shader, ("nn", "nt", "tn", "tt"))


def plan(planner: GpuPlanner, p: Product, out: Operand, cores: int) -> bool:
    """Add the steps of a product, if it is of these kinds."""
    runs = (p.m if p.a_transposed else p.k, p.k if p.b_transposed else p.n, p.a_step, p.b_step)
    whole = all(n * out.dtype.size % 16 == 0 and n < WIDEST_STEP for n in runs)
    if not (whole and p.a.aligned and p.b.aligned) or p.batch or p.n >= 2**31:
        return False
    if out.dtype is float32 and p.k in _DEPTHS and p.m * p.n * p.k <= _MOST_WORK:
        groups = divide_up(p.m, _SIDE) * divide_up(p.n, _SIDE)
        planner.launch(_small_shader(p.variant), _params(p, p.k), [p.a, p.b, out], groups)
    elif out.dtype.name in FLOATS_16 and p.variant == "nt" and p.m <= max(_ROWS):
        _few_rows(planner, p, out, cores)
    else:
        return False
    return True


def _params(p: Product, piece: int) -> bytes:
    return pack(p.m, p.n, p.k, p.a_step, p.b_step, piece)


def _few_rows(planner: GpuPlanner, p: Product, out: Operand, cores: int) -> None:
    rows = next(r for r in _ROWS if r >= p.m)
    # Each threadgroup reads a piece of all of `a`, so it takes all the columns that idle no core.
    pieces = max(1, min(p.k // _LEAST_PIECE, round(cores * max(_STAGES) / p.n)))
    columns = max(c for c in _STAGES if c == min(_STAGES) or pieces * p.n / c >= 0.9 * cores)
    piece = divide_up(p.k, pieces * 256) * 256
    pieces = divide_up(p.k, piece)
    target = out if pieces == 1 else planner.scratch(float32, (pieces, p.m * p.n))
    planner.launch(
        _shader(out.dtype.name, rows, columns, pieces > 1),
        _params(p, piece),
        [p.a, p.b, target],
        pieces * divide_up(p.n, columns),
    )
    if pieces > 1:
        total = Reduction("sum", 0, 1, pieces, p.m * p.n)
        planner.reduce(Program(target.shape, (target,)), total, out)
