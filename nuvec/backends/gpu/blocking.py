"""How a tiled GEMM is cut into blocks: the tiling, split-K, and the tables of a grouped GEMM."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.shader import THREADS, Shader
from nuvec.backends.gpu.tilings import Tiling
from nuvec.core.dtype import int64, uint32
from nuvec.lowering.blocks import pack
from nuvec.lowering.operands import Operand, Program, Reduction, divide_up
from nuvec.lowering.planner import accumulator
from nuvec.lowering.walk import BATCH, walk

# The schedules of `tiled.metal`.
BY_MATRICES, BY_RUNS, BY_SEGMENTS = range(3)
# A block counts its depth in 32 bits.
DEEPEST = 1 << 30
# In cycles: to fill and drain a block, and to launch the sum of split-K's pieces. Then how many
# bytes a core moves in a cycle.
_BLOCK_CYCLES, _SUM_CYCLES, _BYTES_PER_CYCLE = 1500, 5000, 14
# More pieces than this are too long a chain of loads for one thread.
_MOST_IN_TURN = 32


class Blocking(NamedTuple):
    """`batch` GEMMs into `out`, whose rows and matrices lie those steps apart."""

    batch: int
    m: int  # by runs, the rows of all
    n: int
    k: int  # by segments, the depth of all
    out: Operand
    out_step: int
    out_batch: int
    schedule: int = BY_MATRICES

    def blocks(self, tiling: Tiling, spare: float = 1) -> float:
        """Each run has one `spare` block in the grid, and needs it about half of the time."""
        across = divide_up(self.n, tiling.columns)
        if self.schedule == BY_RUNS:
            return (divide_up(self.m, tiling.rows) + spare * self.batch) * across
        return self.batch * divide_up(self.m, tiling.rows) * across


def _cycles(b: Blocking, tiling: Tiling, pieces: int, cores: int) -> float:
    """An estimate of the time. A core with too few threadgroups waits for memory."""
    depth = b.k / (b.batch if b.schedule == BY_SEGMENTS else 1) / pieces
    depth = math.ceil(depth / tiling.depth) * tiling.depth
    each = math.ceil(b.blocks(tiling, 0.5) * pieces / cores)
    turns = max(each, (each + tiling.resident) / 2)
    work = tiling.rows * tiling.columns * (depth / tiling.rate + 1 / 8)
    summing = _SUM_CYCLES + 8 * pieces * b.out.size / (_BYTES_PER_CYCLE * cores)
    return turns * (work + _BLOCK_CYCLES / tiling.resident) + summing * (pieces > 1)


def _choose(b: Blocking, tilings: Sequence[Tiling], cores: int) -> tuple[Tiling, int]:
    options, least = [], divide_up(b.k, DEEPEST)
    for tiling in tilings:
        room = cores * tiling.resident / b.blocks(tiling)
        counts = {1, *(max(1, int(room * share)) for share in (0.25, 0.5, 1, 2))}
        options += [(tiling, max(pieces, least)) for pieces in sorted(counts)]
    return min(options, key=lambda option: _cycles(b, option[0], option[1], cores))


def takes(planner: GpuPlanner, out: Operand, operands: str) -> list[Tiling]:
    return [t for t in planner.driver.tilings if out.dtype.name in t.dtypes and operands in t.takes]


def launch(
    planner: GpuPlanner,
    b: Blocking,
    operands: str,
    shader: Callable[[Tiling], Shader],
    inputs: Sequence[Operand],
    **params: object,
) -> None:
    """Add a tiled kernel for such `operands`. Its parameters are a blocking and `params`."""
    tiling, pieces = _choose(b, takes(planner, b.out, operands), planner.driver.cores)
    out, kernel, chunk = b.out, shader(tiling), 16 // b.out.dtype.size
    partial = out if pieces == 1 else planner.scratch(accumulator(out.dtype), (pieces, out.size))
    blocking = pack(
        "BlockingParams",
        batch=b.batch, m=b.m, n=b.n, k=b.k, schedule=b.schedule, pieces=pieces,
        out_step=b.out_step, out_batch=b.out_batch, out_size=out.size,
        out_aligned=out.aligned and b.n % chunk == 0,
    )  # fmt: skip
    block, groups = pack(kernel.params, blocking=blocking, **params), int(b.blocks(tiling)) * pieces
    planner.launch(kernel, block, [*inputs, partial], groups, row=b.n)
    if pieces > 1:
        join_pieces(planner, partial, out)


def join_pieces(planner: GpuPlanner, partial: Operand, out: Operand) -> None:
    """Add up the pieces of a split-K, which are the rows of `partial`."""
    if partial.shape[0] > _MOST_IN_TURN:
        pieces, partial = partial, planner.scratch(partial.dtype, (1, out.size))
        total = Reduction("sum", 0, 1, pieces.shape[0], out.size)
        planner.reduce(Program(pieces.shape, (pieces,)), total, partial)
    block = pack("PiecesParams", pieces=partial.shape[0], size=out.size)
    shader = kernels.join_pieces(out.dtype.name)
    planner.launch(shader, block, [partial, out], divide_up(out.size, THREADS))


def by_matrices(x: Operand, out: Operand, n: int) -> Blocking:
    """For `x`, whose shape has the whole batch, times matrices of `n` columns."""
    m, k = x.shape[-2:]
    return Blocking(math.prod(x.shape[:-2]), m, n, k, out, n, m * n)


def by_runs(
    planner: GpuPlanner, x: Operand, chosen: Operand, matrices: int, out: Operand
) -> tuple[Blocking, list[Operand]]:
    """A grouped GEMM, and its tables: the rows of `x` are taken in the order of their choices."""
    (m, k), batch = x.shape[-2:], chosen.size
    order, starts = planner.scratch(uint32, (batch,)), planner.scratch(uint32, (matrices + 1,))
    listed, chosen = planner.scratch(int64, (batch * m, 2)), chosen.part((batch,))
    bits = 8 * max(1, divide_up((matrices - 1).bit_length(), 8))
    planner.run("ArgSort", [chosen], [order], SimpleNamespace(bits=bits))
    block = pack(
        "GroupsParams",
        batch=batch, m=m, matrices=matrices, step=x.strides[-2], offsets=walk(x, BATCH),
    )  # fmt: skip
    groups = divide_up(max(batch * m, matrices + 1), THREADS)
    planner.launch(kernels.list_rows(), block, [chosen, order, starts, listed], groups)
    n = out.shape[-1]
    return Blocking(matrices, batch * m, n, k, out, n, 0, BY_RUNS), [starts, listed]
