"""The tiles of Metal's tiled GEMMs. The build reads this, before any module."""

from nuvec.backends.gpu.kernels import FLOATS
from nuvec.backends.gpu.tilings import Tiling, for_wide_values

# Metal does not tell how many cores a GPU has. Apple's have from 7 to 80.
CORES = 32


def _matrices(rows: int, depth: int, rate: int, *takes: str) -> Tiling:
    nbytes = 4 * (rows * (depth + 4) + depth * 68)
    return Tiling(
        "SimdMatrixTile", "simd_matrix_tile.metal", FLOATS, rows, 64, depth, 1, 128, nbytes, 4,
        rate, takes,
    )  # fmt: skip


TILINGS = (
    _matrices(64, 16, 100, "aligned", "unaligned"),
    _matrices(64, 32, 100, "packed"),
    _matrices(32, 32, 80, "aligned", "packed"),
    for_wide_values("complex64"),
)
