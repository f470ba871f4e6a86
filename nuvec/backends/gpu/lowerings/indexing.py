"""Gathers, ranges, random bits, and the sum that threadgroups add to."""

import math

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import THREADS
from nuvec.core.dtype import BY_NAME
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.indexing import Indexing, random_block, range_block
from nuvec.lowering.operands import divide_up

UNITS = {dtype.size: dtype for dtype in BY_NAME.values()}
RANDOM_PAIRS = 16  # of words, per thread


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


def _row_offsets(planner: GpuPlanner, task: Task) -> None:
    p = Indexing.of_offsets(planner, task)
    shader, groups = kernels.row_offsets(p.indices.dtype.name), divide_up(p.indices.size, THREADS)
    planner.launch(
        shader, p.block(), [p.indices, task.out], groups, bad_index=p.bad_index("gather")
    )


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
    "RowOffsets": [Candidate("by rows", _row_offsets)],
    "Arange": [Candidate("count", _arange)],
    "RandomBits": [Candidate("Threefry", _random_bits)],
    "SharedSum": [Candidate("atomic", _shared_sum)],
}
