"""The attention for 16-bit floats over Metal's tiles. The build reads this, before any module."""

import itertools
from collections.abc import Iterator

from nuvec.backends.gpu.attention import Blocked, tiled
from nuvec.backends.gpu.kernels import BOTH, FLOATS_16
from nuvec.backends.gpu.shader import Shader
from nuvec.base.elementwise import STORED_TYPES

WIDTHS = (32, 64, 128)


def kernel(dtype: str, width: int, masked: bool) -> Blocked:
    tiles, variant = f"SimdTiles<{STORED_TYPES[dtype]}, {width}>", ("simd", f"w{width}")
    scratch = ("float", f"{tiles}::kScratch")
    shader = tiled(dtype, variant, "simd_tiles.metal", tiles, masked, scratch=scratch)
    return Blocked(shader, 64, width)


def catalogue() -> Iterator[Shader]:
    return (kernel(*each).shader for each in itertools.product(FLOATS_16, WIDTHS, BOTH))
