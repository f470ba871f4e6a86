"""Up to 32 rows times a matrix of 4 bits, as in decoding a batch: the kernel, and its candidate."""

import functools
import itertools
from collections.abc import Iterator

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings.quantized import launch
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import Shader, call, label
from nuvec.base.elementwise import STORED_TYPES
from nuvec.lowering.candidates import FLOATS_16, Candidate
from nuvec.lowering.operands import divide_up
from nuvec.lowering.quantized import QuantizedGemm, quantized_gemm

_STAGED = "packed.metal tensor_cores.h tensor_weights.h staged_quantized.h"
# By the blocks of 32 columns that a threadgroup takes: its stages.
_STAGES = {1: 4, 2: 3, 3: 3}


def _staged_shader(dtype: str, rows: int, blocks: int) -> Shader:
    t, stages = STORED_TYPES[dtype], _STAGES[blocks]
    chunks = stages * 32 * (11 * blocks + rows)
    return call(
        label("qmm_staged_int4", dtype, f"r{rows}", f"c{32 * blocks}"),
        _STAGED, "staged_quantized", (t, rows, blocks, stages),
        reads=kernels.packed_inputs(dtype), writes=[t], params="QuantizedParams",
        scratch=("Bits128", str(chunks)), waits_itself=True, takes_epilogue=True,
        resident=2 * (blocks == 1),
    )  # fmt: skip


def _suits_stages(p: QuantizedGemm) -> bool:
    plain = (p.w.format.mode, p.w.format.bits) == ("affine", 4) and not p.chosen
    single = p.out.size == p.rows * p.out.shape[-1] and p.x.shape[-1] < 2**30
    in_words = p.w.scales.aligned and p.w.biases.aligned and p.w.scales.shape[-1] % 2 == 0
    return p.transposed and 8 < p.rows <= 32 and plain and single and in_words


def _staged(cores: int, planner: GpuPlanner, p: QuantizedGemm) -> None:
    rows = 16 if p.rows <= 16 else 32

    def busiest_core(blocks: int) -> float:
        """What it reads: each threadgroup all of `x`, and a quarter of that for each column."""
        groups = divide_up(p.out.shape[-1], 32 * blocks)
        return divide_up(groups, cores) * (rows + 16 * blocks)

    blocks = min(_STAGES, key=busiest_core)
    launch(planner, p, _staged_shader(p.out.dtype.name, rows, blocks), rows, 32 * blocks)


def catalogue() -> Iterator[Shader]:
    grid = itertools.product(kernels.FLOATS_16, (16, 32), _STAGES)
    return itertools.starmap(_staged_shader, grid)


def candidate(cores: int) -> Candidate:
    lower = functools.partial(_staged, cores)
    return Candidate("in stages", lower, _suits_stages, quantized_gemm, FLOATS_16)
