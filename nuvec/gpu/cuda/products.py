"""Products of a few rows on tensor cores, as in decoding a batch.

A library's kernels cost several times as much to launch, and overlap with no other kernel.
"""

import itertools
from collections.abc import Iterator

from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import float32
from nuvec.gpu.kernels import NARROW_FLOATS, WIDEST_STEP, label
from nuvec.gpu.planner import GpuPlanner
from nuvec.gpu.shader import Shader
from nuvec.runtime.shapes import Product, pack
from nuvec.runtime.task import Operand, Program, Reduction, divide_up

_ROWS, _CHUNK = (16, 32), 8
# By a threadgroup's columns: the depth of a stage, and the stages. They fit in 99 KiB.
_STAGES = {16: (256, 4), 32: (256, 3), 64: (128, 3)}
# Pieces of the depth cost a second kernel, which less than this would not repay.
_LEAST_PIECE = 2048


def _shader(dtype: str, rows: int, columns: int, in_pieces: bool) -> Shader:
    t, (depth, stages) = STORED_TYPES[dtype], _STAGES[columns]
    return Shader(
        label("gemv_tensor", dtype, f"r{rows}", f"c{columns}", "pieces" * in_pieces),
        ("tensor_cores.h", "tensor_rows.h", "tensor_product.h"),
        (f"const {t}", f"const {t}", "float" if in_pieces else t),
        "PieceProductParams",
        f"tensor_product<{t}, {rows}, {columns}, {depth}, {stages}>(b0, b1, b2, p, scratch, at);",
        ("Bits128", str(stages * (rows + columns) * (depth // _CHUNK + 1))),
        waits_itself=True,
    )


def catalogue() -> Iterator[Shader]:
    grid = itertools.product(NARROW_FLOATS, _ROWS, _STAGES, (False, True))
    return itertools.starmap(_shader, grid)


def plan(planner: GpuPlanner, p: Product, out: Operand, cores: int) -> bool:
    """Add the steps of a product, if it is of this kind."""
    rows, steps = next((r for r in _ROWS if r >= p.m), None), (p.k, p.a_step, p.b_step)
    whole = p.a.aligned and p.b.aligned and all(n % _CHUNK == 0 and n < WIDEST_STEP for n in steps)
    plain = p.variant == "nt" and not p.batch and not p.chosen and p.n < 2**31
    if not (rows and whole and plain and out.dtype.name in NARROW_FLOATS):
        return False
    # Each threadgroup reads a piece of all of `a`, so it takes all the columns that idle no core.
    pieces = max(1, min(p.k // _LEAST_PIECE, round(cores * max(_STAGES) / p.n)))
    columns = max(c for c in _STAGES if c == min(_STAGES) or pieces * p.n / c >= 0.9 * cores)
    piece = divide_up(p.k, pieces * 256) * 256
    pieces = divide_up(p.k, piece)
    target = out if pieces == 1 else planner.scratch(float32, (pieces, p.m * p.n))
    planner.launch(
        _shader(out.dtype.name, rows, columns, pieces > 1),
        pack(p.m, p.n, *steps, piece),
        [p.a, p.b, target],
        pieces * divide_up(p.n, columns),
    )
    if pieces > 1:
        planner.reduce(Program(target.shape, (target,)), Reduction("sum", 0, 1, *target.shape), out)
    return True
