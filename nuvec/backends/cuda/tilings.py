"""The tiles of CUDA's tiled GEMMs."""

from nuvec.backends.gpu.kernels import FLOATS_16
from nuvec.backends.gpu.tilings import Tiling, for_wide_values, plain

_ALL = ("aligned", "unaligned", "packed")
_PACKED = ("aligned", "packed")


def _mma(rows: int, columns: int, depth: int, stages: int, resident: int, rate: int) -> Tiling:
    nbytes = 2 * stages * (rows + columns) * depth
    return Tiling(
        "MmaTile", "tensor_cores.h mma_tile.h", FLOATS_16, rows, columns, depth, stages,
        128, nbytes, resident, rate,
    )  # fmt: skip


def _sliced(columns: int, depth: int, stages: int, rate: int) -> Tiling:
    files, nbytes = "tensor_cores.h mma_tile.h sliced_tile.h", 2 * stages * (32 + columns) * depth
    return Tiling(
        "SlicedTile", files, FLOATS_16, 32, columns, depth, stages, 256, nbytes, 2, rate, ("dense",)
    )


def _wgmma(rows: int, columns: int, stages: int, resident: int, rate: int) -> Tiling:
    files = "tensor_cores.h wgmma.h mma_tile.h wgmma_tile.h"
    nbytes = 128 * (rows + columns) * stages + 1024
    return Tiling(
        "WgmmaTile", files, FLOATS_16, rows, columns, 64, stages, 256, nbytes, resident, rate
    )


# Rates are from an H100. These keep to Metal's limits: 32 KiB, and no asynchronous copies.
PORTABLE = (
    _mma(128, 128, 32, 2, 2, 820)._replace(takes=_PACKED),
    _mma(128, 64, 32, 2, 3, 620),
    _mma(64, 64, 64, 2, 4, 590)._replace(takes=_ALL),
    _mma(32, 64, 64, 2, 4, 400)._replace(takes=_PACKED),
    plain(["float32"], 128, 8, 2, 16896),
    plain(["float32"], 64, 32, 1, 17408)._replace(takes=_ALL),
    for_wide_values("float64", "complex64"),
)
# These fit the 99 KiB of every supported GPU.
SLICED = (
    _sliced(16, 256, 4, 250),
    _sliced(32, 256, 3, 345),
    _sliced(64, 128, 4, 450),
    _sliced(32, 128, 3, 65)._replace(dtypes=("float32",), scratch_bytes=99 << 10),
)
HOPPER = (
    _wgmma(128, 256, 4, 1, 1700),
    # It unpacks half as much as the next for each product.
    _wgmma(256, 128, 4, 1, 1850)._replace(takes=("packed",)),
    _wgmma(128, 128, 3, 2, 1450)._replace(takes=_PACKED),
    _wgmma(128, 64, 4, 2, 1000),
)
