"""How a tiled GEMM is cut into blocks: the tiling, split-K, and the tables of a grouped GEMM."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.driver import Driver
from nuvec.backends.gpu.epilogues import Rows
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
_BLOCK_CYCLES, _SUM_CYCLES, _BYTES_PER_CYCLE = 2500, 5000, 14
# More pieces than this are too long a chain of loads for one thread.
_MOST_IN_TURN = 32
# A core looks through this many choices in the time of a sort's launches.
_MOST_SEARCHED = 1 << 17

# Runs of up to this many rows on average take the time of reading their matrices.
_SHORT_RUN = 8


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


def reading_cycles(b: Blocking, cores: int) -> float:
    """The time in which memory gives both operands."""
    lefts, rights = (1 if b.schedule else b.batch), (1 if b.schedule == BY_SEGMENTS else b.batch)
    return (lefts * b.m + rights * b.n) * b.k * b.out.dtype.size / (_BYTES_PER_CYCLE * cores)


def cycles(b: Blocking, tiling: Tiling, pieces: int, cores: int) -> float:
    """An estimate of the time. A core with too few threadgroups waits for memory."""
    depth = b.k / (b.batch if b.schedule == BY_SEGMENTS else 1) / pieces
    depth = math.ceil(depth / tiling.depth) * tiling.depth
    each = math.ceil(b.blocks(tiling, 0.5) * pieces / cores)
    turns = max(each, (each + tiling.resident) / 2)
    work = tiling.rows * tiling.columns * (depth / tiling.rate + 1 / 8)
    summing = _SUM_CYCLES + 8 * pieces * b.out.size / (_BYTES_PER_CYCLE * cores)
    busy = turns * (work + _BLOCK_CYCLES / tiling.resident)
    return (busy**4 + reading_cycles(b, cores) ** 4) ** 0.25 + summing * (pieces > 1)


def choose(b: Blocking, tilings: Sequence[Tiling], cores: int) -> tuple[Tiling, int]:
    if b.schedule == BY_RUNS and b.m <= _SHORT_RUN * b.batch:
        # By `cycles` all would be level, but these keep memory the busiest.
        tilings = [t for t in tilings if t.is_sliced] or tilings
    options, least = [], divide_up(b.k, DEEPEST)
    for tiling in tilings:
        room = cores * tiling.resident / b.blocks(tiling)
        counts = {1, *(max(1, int(room * share)) for share in (0.25, 0.5, 1, 2))}
        options += [(tiling, max(pieces, least)) for pieces in sorted(counts)]
    return min(options, key=lambda option: cycles(b, option[0], option[1], cores))


def takes(driver: Driver, out: Operand, operands: str) -> list[Tiling]:
    kinds = {operands, "aligned"} if operands == "dense" else {operands}
    return [t for t in driver.tilings if out.dtype.name in t.dtypes and kinds & {*t.takes}]


def launch(
    planner: GpuPlanner,
    b: Blocking,
    operands: str,
    shader: Callable[[Tiling], Shader],
    inputs: Sequence[Operand],
    **params: object,
) -> None:
    """Add a tiled kernel for such `operands`. Its parameters are a blocking and `params`."""
    tiling, pieces = choose(b, takes(planner.driver, b.out, operands), planner.driver.cores)
    out, kernel, chunk = b.out, shader(tiling), 16 // b.out.dtype.size
    partial = out if pieces == 1 else planner.scratch(accumulator(out.dtype), (pieces, out.size))
    blocking = pack(
        "BlockingParams",
        batch=b.batch, m=b.m, n=b.n, k=b.k, schedule=b.schedule, pieces=pieces,
        out_step=b.out_step, out_batch=b.out_batch, out_size=out.size,
        out_aligned=out.aligned and b.n % chunk == 0,
    )  # fmt: skip
    block, groups = pack(kernel.params, blocking=blocking, **params), int(b.blocks(tiling)) * pieces
    rows = None if tiling.is_sliced else Rows(b.n, b.out_step)
    planner.launch(kernel, block, [*inputs, partial], groups, rows=rows)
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
    starts, listed = (
        planner.scratch(uint32, (matrices + 1,)),
        planner.scratch(int64, (batch * m, 2)),
    )
    chosen = chosen.part((batch,))
    block = pack(
        "GroupsParams",
        batch=batch, m=m, matrices=matrices, step=x.strides[-2], offsets=walk(x, BATCH),
    )  # fmt: skip
    if batch * max(matrices, planner.driver.cores) <= _MOST_SEARCHED * planner.driver.cores:
        chosen = chosen if chosen.aligned else planner.copied(chosen)
        planner.launch(kernels.find_rows(), block, [chosen, starts, listed], matrices)
    else:
        order = planner.scratch(uint32, (batch,))
        bits = 8 * max(1, divide_up((matrices - 1).bit_length(), 8))
        planner.run("ArgSort", [chosen], [order], SimpleNamespace(bits=bits))
        groups = divide_up(max(batch * m, matrices + 1), THREADS)
        planner.launch(kernels.list_rows(), block, [chosen, order, starts, listed], groups)
    n = out.shape[-1]
    return Blocking(matrices, batch * m, n, k, out, n, 0, BY_RUNS), [starts, listed]
