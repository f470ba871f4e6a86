"""The tiled GEMMs: dense, quantized and convolutions, each over any of a GPU's tilings.

Nothing here needs a compiled module, so that the build can read the lists.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from nuvec.backends.gpu.kernels import BOTH, PACKINGS, packing_name
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES


class Tiling(NamedTuple):
    """One instantiation of a `Tile` of `tiled.metal`, and what the choice among them needs."""

    tile: str
    files: str
    dtypes: Collection[str]
    rows: int
    columns: int
    depth: int
    stages: int
    threads: int
    scratch_bytes: int
    resident: int  # how many threadgroups a core needs to be busy
    rate: int  # of a busy core: about how many multiply-adds it does in a cycle
    # The operands that it takes: "aligned" to 16 bytes, "unaligned" and "packed"; or of the
    # aligned ones only "dense" matrices.
    takes: Collection[str] = ("aligned",)

    @property
    def is_sliced(self) -> bool:
        return self.tile == "SlicedTile"

    def shader(
        self, name: Sequence[object], files: str, function: str, dtype: str,
        template: Sequence[object], reads: Sequence[str], params: str,
    ) -> Shader:  # fmt: skip
        t, sizes = STORED_TYPES[dtype], (self.rows, self.columns, self.depth, self.stages)
        tile = f"{self.tile}<{t}, {', '.join(map(str, sizes))}>"
        variant = self.tile.removesuffix("Tile").lower(), "x".join(map(str, sizes[:3]))
        return call(
            label(*name, *variant), f"loaders.metal tiled.metal {self.files} {files}", function,
            (tile, *template), reads=reads, writes=[t], params=params,
            scratch=("Bits128", str(self.scratch_bytes // 16)), threads=self.threads,
            waits_itself=function == "gemm",
            resident=self.resident, takes_epilogue=VALUE_TYPES[dtype] == "float",
        )  # fmt: skip


def plain(dtypes: Collection[str], side: int, depth: int, stages: int, nbytes: int) -> Tiling:
    """Square blocks of plain multiply-adds."""
    resident, rate = (2, 90) if side > 64 else (4, 65)
    return Tiling(
        "PlainTile", "plain_tile.metal", dtypes, side, side, depth, stages, 2 * side, nbytes,
        resident, rate,
    )  # fmt: skip


def for_wide_values(*dtypes: str) -> Tiling:
    """For elements of 8 bytes."""
    return plain(dtypes, 64, 8, 1, 10240)._replace(takes=("unaligned",), resident=2)


def gemm(tiling: Tiling, dtype: str, variant: str, aligned: bool) -> Shader:
    t = STORED_TYPES[dtype]
    return tiling.shader(
        ("gemm", variant, dtype, "aligned" * aligned), "gemm.metal", "gemm", dtype,
        (variant[0] == "t", variant[1] == "t", aligned), [t, t, "uint", "long"], "TiledGemmParams",
    )  # fmt: skip


def quantized_gemm(
    tiling: Tiling, dtype: str, packing: tuple[int, int], transposed: bool
) -> Shader:
    t = STORED_TYPES[dtype]
    return tiling.shader(
        ("qmm", "nt" if transposed else "nn", packing_name(*packing), dtype),
        "packed.metal quantized_gemm.metal", "quantized_gemm", dtype, (*packing, transposed),
        [t, "uint", "uchar", t, "uint", "long"], "TiledQuantizedParams",
    )  # fmt: skip


def convolution(tiling: Tiling, dtype: str, function: str, aligned: bool) -> Shader:
    """The function is `convolve`, or `convolve_weights` for the gradient."""
    t = STORED_TYPES[dtype]
    return tiling.shader(
        (function, dtype, "aligned" * aligned), "patches.metal convolution.metal", function, dtype,
        (aligned,), [t, t], "ImplicitParams",
    )  # fmt: skip


def catalogue(tilings: Iterable[Tiling]) -> Iterator[Shader]:
    for tiling in tilings:
        for dtype, operands in itertools.product(tiling.dtypes, tiling.takes):
            if operands == "packed":
                for packing, transposed in itertools.product(PACKINGS, BOTH):
                    yield quantized_gemm(tiling, dtype, packing, transposed)
                continue
            for variant in ("nn", "nt", "tn", "tt"):
                yield gemm(tiling, dtype, variant, operands != "unaligned")
            if operands == "dense":
                continue
            for function in ("convolve", "convolve_weights") * (VALUE_TYPES[dtype] == "float"):
                yield convolution(tiling, dtype, function, operands == "aligned")
