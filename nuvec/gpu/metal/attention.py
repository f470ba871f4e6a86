"""The attention for 16-bit floats over Metal's tiles. The build reads this, before any module."""

import itertools
from collections.abc import Iterator

from nuvec.base.elementwise import STORED_TYPES
from nuvec.gpu.kernels import NARROW_FLOATS, narrow_attention
from nuvec.gpu.shader import THREADS, Shader

WIDTHS, QUERIES = (32, 64, 128), 64


def shader(dtype: str, width: int, masked: bool) -> Shader:
    tiles = f"SimdTiles<{STORED_TYPES[dtype]}, {width}>"
    files = ("narrow_attention.metal", "simd_tiles.metal")
    scratch = ("float", f"{tiles}::kScratch")
    return narrow_attention(dtype, f"w{width}", masked, tiles, files, scratch, THREADS)


def catalogue() -> Iterator[Shader]:
    return itertools.starmap(shader, itertools.product(NARROW_FLOATS, WIDTHS, (False, True)))
