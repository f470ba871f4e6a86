"""Up to 32 rows times a matrix of 4 bits, as in decoding a batch: the kernel, and its candidate."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nuvec.backends.gpu import blocking, kernels
from nuvec.backends.gpu.epilogues import Rows
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import SIMD, Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.core.dtype import float32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS_16, Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.quantized import QuantizedGemm, quantized_gemm

_FILES = "packed.metal tensor_cores.h tensor_weights.h clusters.h"
_DEPTH = 256  # of a stage
# By a threadgroup's SIMD groups, each of 16 columns: how many threadgroups a core holds.
_RESIDENT = {4: 3, 8: 1, 12: 1}
# The numbers of pieces that a cluster adds up, and that another kernel does.
_CLUSTERS, _PIECES = (1, 2, 3, 4), (2, 3, 4, 6, 8, 12, 16)


class Cut(NamedTuple):
    simds: int  # of a threadgroup
    pieces: int  # of split-K
    clustered: bool = True  # whether the pieces make a cluster, or else another kernel adds them up

    def groups(self, columns: int) -> int:
        return divide_up(columns, 16 * self.simds) * self.pieces

    def stages(self, depth: int) -> int:
        return divide_up(depth, self.pieces * _DEPTH)


def _shader(hopper: bool, dtype: str, rows: int, cut: Cut) -> Shader:
    t, cluster = STORED_TYPES[dtype], cut.pieces if cut.clustered else 1
    sizes = f"r{rows}", f"c{16 * cut.simds}", f"p{cluster}" if cut.clustered else "split"
    return call(
        label("qmm_staged_int4", dtype, *sizes, "wgmma" * hopper),
        f"{_FILES} {'wgmma.h staged_warpgroups.h' * hopper} staged_quantized.h", "staged_quantized",
        (t, "ByWarpgroups" if hopper else "BySimdGroups", rows, cut.simds, cluster),
        reads=[t, "uint", "uint", "uint"], writes=[t if cut.clustered else "float"],
        params="StagedParams", scratch=("Bits128", str(2 * rows * _DEPTH // 8 + 64)),
        threads=SIMD * cut.simds, waits_itself=True, takes_epilogue=cut.clustered,
        resident=_RESIDENT[cut.simds], cluster=cluster,
    )  # fmt: skip


def catalogue(hopper: bool) -> Iterator[Shader]:
    grid = itertools.product([hopper], kernels.FLOATS_16, (16, 32), _cuts(hopper))
    return iter(dict.fromkeys(itertools.starmap(_shader, grid)))


def _applies(p: QuantizedGemm) -> bool:
    plain = (p.w.format.mode, p.w.format.bits) == ("affine", 4) and not p.chosen
    single = p.out.size == p.rows * p.out.shape[-1] and p.x.shape[-1] < 2**30
    in_words = p.w.scales.aligned and p.w.biases.aligned and p.w.scales.shape[-1] % 2 == 0
    return p.transposed and 8 < p.rows <= 32 and plain and single and in_words and p.out.aligned


def _cuts(hopper: bool) -> Iterator[Cut]:
    for simds in _RESIDENT:
        yield from (Cut(simds, pieces) for pieces in (_CLUSTERS if hopper else [1]))
        yield from (Cut(simds, pieces, False) for pieces in _PIECES)


def choose(hopper: bool, columns: int, depth: int, cores: int) -> Cut:
    def microseconds(cut: Cut) -> float:
        """An estimate, from an H200."""
        # A cluster lies within one part of the chip, so larger ones leave some cores out.
        usable = cores * 5 // 6 if cut.clustered and cut.pieces > 2 else cores
        each = divide_up(cut.groups(columns), usable)
        turns = divide_up(each, _RESIDENT[cut.simds])
        joining = 0 if cut.clustered else 1.5 + columns * cut.pieces / 16_000
        return each * cut.stages(depth) * (0.28 + 0.085 * cut.simds) + 3 * turns + joining

    def has_no_empty_piece(cut: Cut) -> bool:
        return (cut.pieces - 1) * cut.stages(depth) * _DEPTH < depth

    return min(filter(has_no_empty_piece, _cuts(hopper)), key=microseconds)


def _lower(hopper: bool, planner: GpuPlanner, p: QuantizedGemm) -> None:
    out, (columns, depth) = p.out, p.w.shape[-2:]
    cut = choose(hopper, columns, depth, planner.driver.cores)
    shader = _shader(hopper, out.dtype.name, 16 if p.rows <= 16 else 32, cut)
    sums = out if shader.takes_epilogue else planner.scratch(float32, (cut.pieces, out.size))
    block = pack(
        "StagedParams",
        m=p.rows, n=columns, k=depth, group=p.w.format.group, x_step=p.x.strides[-2],
        pieces=cut.pieces, piece_depth=cut.stages(depth) * _DEPTH,
    )  # fmt: skip
    operands = [p.x, *p.w.inputs, sums]
    planner.launch(shader, block, operands, cut.groups(columns), rows=Rows(columns, columns))
    if sums is not out:
        blocking.join_pieces(planner, sums, out)


def candidate(hopper: bool) -> Candidate:
    lower = functools.partial(_lower, hopper)
    return Candidate("in stages", lower, _applies, quantized_gemm, FLOATS_16)
