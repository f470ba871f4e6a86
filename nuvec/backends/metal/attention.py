"""The attention for 16-bit floats over Metal's tiles. The build reads this, before any module."""

import itertools
from collections.abc import Iterator

from nuvec.backends.gpu.kernels import FLOATS_16, attention_16bit
from nuvec.backends.gpu.shader import Shader
from nuvec.base.elementwise import STORED_TYPES

WIDTHS, QUERIES = (32, 64, 128), 64


def shader(dtype: str, width: int, masked: bool) -> Shader:
    tiles = f"SimdTiles<{STORED_TYPES[dtype]}, {width}>"
    files = ("attention_16bit.metal", "simd_tiles.metal")
    scratch = ("float", f"{tiles}::kScratch")
    return attention_16bit(dtype, f"w{width}", masked, tiles, files, scratch=scratch)


def catalogue() -> Iterator[Shader]:
    return itertools.starmap(shader, itertools.product(FLOATS_16, WIDTHS, (False, True)))
