"""Products of a few rows on tensor cores, as in decoding a batch.

A library's kernels are as fast, but cost several times as much to launch and overlap with nothing.
"""

import itertools
from collections.abc import Iterator

from nuvec.base.elementwise import STORED_TYPES
from nuvec.gpu.kernels import NARROW_FLOATS, label
from nuvec.gpu.shader import Shader
from nuvec.runtime.shapes import Product
from nuvec.runtime.task import divide_up

_ROWS, _COLUMNS, _CHUNK = (16, 32), (16, 32, 64), 8


def _shader(dtype: str, rows: int, columns: int) -> Shader:
    t = STORED_TYPES[dtype]
    return Shader(
        label("gemv_tensor", dtype, f"r{rows}", f"c{columns}"),
        ("tensor_cores.h", "tensor_product.h"),
        (f"const {t}", f"const {t}", "const uint", t),
        "ProductParams",
        f"tensor_product<{t}, {rows // 8}, {columns // 16}>(b0, b1, b2, b3, p, scratch, at);",
        ("float", f"kThreads / kSimd * {rows} * 20"),
        waits_itself=True,
    )


def catalogue() -> Iterator[Shader]:
    return itertools.starmap(_shader, itertools.product(NARROW_FLOATS, _ROWS, _COLUMNS))


def choose(p: Product, cores: int) -> tuple[Shader, int] | None:
    """The kernel and its threadgroups."""
    rows = next((r for r in _ROWS if r >= p.m), None)
    whole = p.a.aligned and p.b.aligned and not any(n % _CHUNK for n in (p.k, p.a_step, p.b_step))
    plain = p.variant == "nt" and not p.batch and not p.chosen and max(p.k, p.n) < 2**30
    if not (rows and whole and plain and p.a.dtype.name in NARROW_FLOATS):
        return None
    # Each threadgroup reads all of `a`, so it takes as many columns as leave no core idle.
    columns = max(c for c in _COLUMNS if c == _COLUMNS[0] or p.n / c >= 0.9 * cores)
    return _shader(p.a.dtype.name, rows, columns), divide_up(p.n, columns)
