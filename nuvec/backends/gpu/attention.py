"""Attention's kernels, over any tiles, and those that all GPUs share.

Nothing here needs a compiled module, so that the build can read the list.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nuvec.backends.gpu.kernels import BOTH, FLOATS
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader, call, label
from nuvec.backends.gpu.tilings import Tiling
from nuvec.base.elementwise import STORED_TYPES

TILED_FILES = "attention.metal attention_tiled.metal"
SUMMARIZED = 64  # the side of a block in a mask's summary
SLABS, GRADIENT_SLABS = (64, 128, 256), (64, 128)


class Blocked(NamedTuple):
    """A tiled kernel, and the rows and columns of the result that a threadgroup gives."""

    shader: Shader
    rows: int
    slab: int
    persistent: bool = False  # whether one threadgroup on each core takes many blocks


class Spread(NamedTuple):
    """How a key lies in a team of lanes, and how many heads can share it."""

    chunk: int
    team: int
    pieces: int
    heads: int

    @property
    def widest(self) -> int:
        return self.chunk * self.team * self.pieces


SPREADS = (*(Spread(8, team, 1, 4) for team in (8, 16, SIMD)), Spread(8, SIMD, 3, 2))
UNALIGNED = Spread(1, SIMD, 8, 1)


def _inputs(dtype: str) -> list[str]:
    """q, k, v, the mask and the sinks."""
    return [*[STORED_TYPES[dtype]] * 3, "uchar", "float"]


def buffers(dtype: str, summary: bool = True) -> dict[str, Any]:
    """Those of a kernel, with or without the mask's summary, and its parameters."""
    writes = [STORED_TYPES[dtype], "Statistics", "float"]
    reads = _inputs(dtype) + ["uchar"] * summary
    return {"reads": reads, "writes": writes, "params": "AttentionParams"}


def summary(dtype: str, aligned: bool) -> Shader:
    t = "uchar" if dtype == "bool" else STORED_TYPES[dtype]
    return call(
        label("attention_mask", dtype, "aligned" * aligned), "attention.metal", "summarize_mask",
        (t, aligned), reads=[t], writes=["uchar"], params="SummaryParams",
        scratch=("uint", "kThreads"),
    )  # fmt: skip


def join(dtype: str) -> Shader:
    t = STORED_TYPES[dtype]
    return call(
        label("attention_join", dtype), "attention.metal", "attention_join", (t,),
        reads=["float"], writes=[t, "Statistics"], params="AttentionParams",
        scratch=("float", "3 * kThreads"), waits_itself=True,
    )  # fmt: skip


def decode(dtype: str, spread: Spread) -> Shader:
    variant = f"w{spread.widest}", f"h{spread.heads}", "aligned" * (spread.chunk > 1)
    return call(
        label("attention_decode", dtype, *variant), "attention.metal attention_decode.metal",
        "attention_decode", (STORED_TYPES[dtype], *spread),
        scratch=("float", str(THREADS // SIMD * (spread.widest + 2))), waits_itself=True,
        **buffers(dtype, summary=False),
    )  # fmt: skip


def tiled(
    dtype: str, variant: Sequence[str], files: str, tiles: str, masked: bool, **launch: Any
) -> Shader:
    return call(
        label("attention", *variant, dtype, "masked" * masked), f"{TILED_FILES} {files}",
        "tiled_attention", (STORED_TYPES[dtype], tiles, masked), **buffers(dtype), **launch,
    )  # fmt: skip


def gradient(
    dtype: str, variant: Sequence[str], files: str, tiles: str, by_keys: bool, masked: bool,
    **launch: Any,
) -> Shader:  # fmt: skip
    t, by = STORED_TYPES[dtype], "keys" if by_keys else "queries"
    return call(
        label("attention_gradient", by, *variant, dtype, "masked" * masked),
        f"{TILED_FILES} attention_gradient.metal {files}", "attention_gradient",
        (t, tiles, by_keys, masked), reads=[*_inputs(dtype), t, t, "Statistics", "uchar"],
        writes=["float", t, t, "float"], params="GradientParams", **launch,
    )  # fmt: skip


def over_panels(tilings: Iterable[Tiling], dtype: str, slab: int, by_keys: bool | None) -> Blocked:
    """For any width and alignment: attention, or with `by_keys` a half of its gradient."""
    gemm = next(t for t in tilings if "float32" in t.dtypes and "unaligned" in t.takes)
    variant = "tiled", f"v{slab}"
    files = f"loaders.metal tiled.metal {gemm.files} attention_panels.metal"
    arguments = f"<{gemm.tile}<{STORED_TYPES[dtype]}, 64, 64, 16, 1>, {slab}>"
    # The exchange, the panels, and what is known of two trips' queries.
    floats = 64 * 72 + 64 * 20 + 16 * 68 + 2 * 3 * 64
    launch: dict[str, Any] = {"scratch": ("Bits128", str(floats // 4)), "threads": 4 * SIMD}
    if by_keys is None:
        shader = tiled(dtype, variant, files, f"PanelTiles{arguments}", True, **launch)
    else:
        tiles = f"PanelGradientTiles{arguments}"
        shader = gradient(dtype, variant, files, tiles, by_keys, True, **launch)
    return Blocked(shader, 64, slab)


def catalogue(tilings: Sequence[Tiling]) -> Iterator[Shader]:
    yield from itertools.starmap(summary, itertools.product(("bool", *FLOATS), BOTH))
    spreads = (*SPREADS, *(spread._replace(heads=1) for spread in SPREADS), UNALIGNED)
    kinds = [*itertools.product(SLABS, [None]), *itertools.product(GRADIENT_SLABS, BOTH)]
    for dtype in FLOATS:
        yield join(dtype)
        yield from (decode(dtype, spread) for spread in spreads)
        yield from (over_panels(tilings, dtype, *kind).shader for kind in kinds)
