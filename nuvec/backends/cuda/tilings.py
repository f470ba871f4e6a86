"""The tiles of CUDA's tiled GEMMs."""

from nuvec.backends.gpu.kernels import FLOATS_16
from nuvec.backends.gpu.tilings import Tiling, for_wide_values, plain

_ALL = ("aligned", "unaligned", "packed")
_PACKED = ("aligned", "packed")


def _mma(rows: int, columns: int, depth: int, resident: int, rate: int) -> Tiling:
    nbytes = 4 * (rows + columns) * depth
    return Tiling(
        "MmaTile", "tensor_cores.h mma_tile.h", FLOATS_16, rows, columns, depth, 2, 128, nbytes,
        resident, rate,
    )  # fmt: skip


def _wgmma(rows: int, columns: int, stages: int, resident: int, rate: int) -> Tiling:
    files = "tensor_cores.h wgmma.h mma_tile.h wgmma_tile.h"
    nbytes = 128 * (rows + columns) * stages + 1024
    return Tiling(
        "WgmmaTile", files, FLOATS_16, rows, columns, 64, stages, 256, nbytes, resident, rate
    )


# Rates are from an H100. These keep to Metal's limits: 32 KiB, and no asynchronous copies.
PORTABLE = (
    _mma(128, 128, 32, 2, 680)._replace(takes=_PACKED),
    _mma(128, 64, 32, 3, 520),
    _mma(64, 64, 64, 4, 490)._replace(takes=_ALL),
    _mma(32, 64, 64, 4, 330)._replace(takes=_PACKED),
    plain(["float32"], 128, 8, 2, 16896),
    plain(["float32"], 64, 32, 1, 17408)._replace(takes=_ALL),
    for_wide_values("float64", "complex64"),
)
HOPPER = (
    _wgmma(128, 256, 4, 1, 1330),
    # It unpacks half as much as the next for each product.
    _wgmma(256, 128, 4, 1, 1500)._replace(takes=("packed",)),
    _wgmma(128, 128, 3, 2, 1260)._replace(takes=_PACKED),
    _wgmma(128, 64, 4, 2, 900),
)
