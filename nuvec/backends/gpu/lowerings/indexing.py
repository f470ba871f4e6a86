"""Gathers, scatters, ranges, random bits, and the sum that threadgroups add to."""

import math

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.lowerings import ordering
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.core.dtype import BY_NAME, int32, int64, uint32, uint64
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.indexing import Indexing, random_block, range_block
from nuvec.lowering.operands import Operand, divide_up
from nuvec.lowering.planner import accumulator

UNITS = {dtype.size: dtype for dtype in BY_NAME.values()}
RANDOM_PAIRS = 16  # of words, per thread
FEW_UPDATES = 32
# As in indexing.metal. A thread may go through the updates of a short scatter one by one.
LEVEL_BITS, SCATTER_COLUMNS, SHORT_SCATTER = 5, 4, 256


def _gather(planner: GpuPlanner, task: Task) -> None:
    (table, indices), out = task.inputs, task.out
    axes = task.params.axes
    if table.aligned and table.permuted(range(axes, len(table.shape))).is_row_major:
        # Rows move in the widest units that they are made of.
        width, steps = math.prod(table.shape[axes:]), table.strides[:axes]
        many = math.gcd(16 // out.dtype.size, width, *steps)
        table = table._replace(dtype=UNITS[many * out.dtype.size])
        table = table.part(
            (*table.shape[:axes], width // many), 0, (*(s // many for s in steps), 1)
        )
    p = Indexing.of_gather(planner, table, axes, task)
    shader = kernels.gather(table.dtype.size, indices.dtype.name, index_type(p.source, out))
    groups = divide_up(out.size * out.dtype.size // table.dtype.size, THREADS)
    operands = [p.touched(p.source), p.indices, out]
    planner.launch(shader, p.block(), operands, groups, bad_index=p.bad_index("gather"))


def _sums_words(task: Task) -> bool:
    """Integers give the same sum in any order."""
    return (
        task.params.mode == "add" and task.out.dtype in (int32, uint32) and task.inputs[0].size > 0
    )


def _atomic_scatter(planner: GpuPlanner, task: Task) -> None:
    (indices, updates), out = task.inputs, task.out
    p = Indexing.of(planner, out, indices, updates, task.params.folded)
    shader = kernels.scatter_atomic(out.dtype.name, indices.dtype.name, index_type(p.source, out))
    operands, groups = [p.source, p.indices, p.touched(out)], divide_up(updates.size, THREADS)
    planner.launch(shader, p.block(), operands, groups, "rw", bad_index=p.bad_index("scatter"))


def _sorted_by_row(planner: GpuPlanner, p: Indexing, index: str) -> tuple[Operand, Operand]:
    """The order of the updates, and their rows as keys, which are sorted too if there are many."""
    count = p.indices.size
    keys = planner.scratch(uint32 if index == "int" else uint64, (count,))
    shader, order = kernels.scatter_keys(keys.dtype.name), planner.scratch(uint32, (count,))
    planner.launch(shader, p.block(), [p.indices, keys], divide_up(count, THREADS))
    bits = 8 * divide_up(p.table.shape[0].bit_length(), 8)
    if count > ordering.SORT_TILE:
        return order, ordering.radix_sort(planner, keys, None, order, bits, True)
    ordering.bitonic_sort(planner, keys, None, order, bits)
    return order, keys


def _ordered_scatter(planner: GpuPlanner, task: Task) -> None:
    (indices, updates), out = task.inputs, task.out
    count, width = indices.size, math.prod(out.shape[1:])
    if not count:
        return
    if count > 2**32:
        raise ValueError(f"[scatter] A GPU applies at most 2^32 ordered updates, not {count:,}.")
    p = Indexing.of(planner, out, planner.contiguous(indices, int64), updates, task.params.folded)
    index, sorts = index_type(p.source, out), count > FEW_UPDATES
    order, keys = _sorted_by_row(planner, p, index) if sorts else (p.indices, p.indices)
    across = min(width, SIMD * divide_up(width, SIMD * (SCATTER_COLUMNS if sorts else 1)))
    # At the top level, a thread is left with at most SHORT_SCATTER steps.
    shifts = range(0, 32, LEVEL_BITS)
    blocks = [count >> shift + LEVEL_BITS for shift in shifts if count >> shift > SHORT_SCATTER]
    totals = planner.scratch(accumulator(out.dtype), (sum(blocks), width)) if blocks else p.indices
    shader = kernels.scatter(task.params.mode, out.dtype.name, index)
    read = [x.bind("r") for x in (p.source, p.indices, order, keys)]
    for level, tasks in enumerate([*blocks, count]):
        prepares = level < len(blocks)
        block = pack(
            "ScatterParams",
            index=p.block(), across=across, sorted=sorts, has_keys=count > ordering.SORT_TILE,
            levels=level, prepares=prepares,
        )  # fmt: skip
        groups = divide_up(tasks * across, THREADS)
        if prepares:
            # It neither writes the table nor reports, so any buffer takes those places.
            unused = [p.indices.bind("")] * 2
            planner.add(
                shader, block, [*read, totals.bind("rw" if level else "w"), *unused], groups
            )
        else:
            buffers = [*read, totals.bind("r"), p.touched(out).bind("rw")]
            planner.add(shader, block, buffers, groups, bad_index=p.bad_index("scatter"))


def _arange(planner: GpuPlanner, task: Task) -> None:
    (block, literals), out = range_block(task), task.out
    shader = kernels.arange(out.dtype.name, index_type(out))
    planner.launch(shader, block, [out], divide_up(out.size, THREADS), literals=literals)


def _random_bits(planner: GpuPlanner, task: Task) -> None:
    (keys, block), out = random_block(planner, task), task.out
    count = keys.size // 2
    threads = count * divide_up(out.size // count, 2 * RANDOM_PAIRS)
    shader = kernels.random_bits(out.dtype.name, index_type(out))
    planner.launch(shader, block, [keys, out], divide_up(threads, THREADS))


def _shared_sum(planner: GpuPlanner, task: Task) -> None:
    planner.add_up(task.inputs[0], task.out, task.params.groups)


CANDIDATES = {
    "Gather": [Candidate("by rows", _gather)],
    "Scatter": [
        Candidate("atomic", _atomic_scatter, _sums_words),
        Candidate("in order", _ordered_scatter),
    ],
    "Arange": [Candidate("count", _arange)],
    "RandomBits": [Candidate("Threefry", _random_bits)],
    "SharedSum": [Candidate("atomic", _shared_sum)],
}
