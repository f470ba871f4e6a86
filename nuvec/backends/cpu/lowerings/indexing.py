"""Gathers, scatters, ranges, random bits, scans, sorts and partitions."""

import functools

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import float32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import FLOATS_16, Candidate, Task
from nuvec.lowering.indexing import (
    SCANS,
    Indexing,
    partition_block,
    random_block,
    range_block,
    updates_of,
)
from nuvec.lowering.operands import around
from nuvec.runtime.plan import Step

# A thread keeps its work space, so a longer row is sorted in memory that is given back.
LONG_ROW = 1 << 19


def _gather(planner: CpuPlanner, task: Task) -> None:
    table, indices = task.inputs
    p = Indexing.of_gather(planner, table, task.params.axes, task)
    name, inputs = (
        f"gather.{table.dtype.size}.{indices.dtype.name}",
        [p.touched(p.source), p.indices],
    )
    planner.launch(name, p.block(), inputs, task.outputs, bad_index=p.bad_index("gather"))


def _row_offsets(planner: CpuPlanner, task: Task) -> None:
    p = Indexing.of_offsets(planner, task)
    name, inputs = f"row_offsets.{p.indices.dtype.name}", [p.indices]
    planner.launch(name, p.block(), inputs, task.outputs, bad_index=p.bad_index("gather"))


def _scatter(planner: CpuPlanner, task: Task) -> None:
    if not task.inputs[0].size:
        return
    p, updates, mode = Indexing.of_scatter(planner, task), updates_of(task), task.params.mode
    rounds = mode in ("add", "multiply")
    code = planner.code(updates, results=[len(updates.dtypes) - 1], widened=rounds)
    header = pack("CpuScatterParams", index=p.block(), source=code.results[0])
    planner.steps.append(
        Step(
            library.kernel(f"scatter.{mode}.{task.out.dtype.name}"),
            header + code.data,
            [*code.buffers, p.indices.bind("r"), p.touched(task.out).bind("rw")],
            [(slot, position + len(header)) for slot, position in code.literals],
            bad_index=p.bad_index("scatter"),
        )
    )


def _is_worth_widening(task: Task) -> bool:
    """Sums of 16-bit floats are rounded once: in a wider table, or else by sorting the updates."""
    count, limit = task.inputs[0].size, task.out.shape[0]
    rounds = task.params.mode in ("add", "multiply") and task.out.dtype in FLOATS_16
    return rounds and task.out.size < 32 * limit and limit <= 16 * count


def _scatter_widened(planner: CpuPlanner, task: Task) -> None:
    """Its kernel is given the updates as floats in any case."""
    table = planner.contiguous(task.out, float32)
    _scatter(planner, task._replace(outputs=[table]))
    planner.copy(table, task.out)


def _arange(planner: CpuPlanner, task: Task) -> None:
    block, literals = range_block(task)
    planner.launch(f"range.{task.out.dtype.name}", block, [], task.outputs, literals=literals)


def _random_bits(planner: CpuPlanner, task: Task) -> None:
    keys, block = random_block(planner, task)
    planner.launch(f"random.{task.out.dtype.name}", block, [keys], task.outputs)


def _scan(op: str, planner: CpuPlanner, task: Task) -> None:
    outer, length, inner = around(task.out.shape, task.params.axis)
    block, x = pack("ScanParams", outer=outer, length=length, inner=inner), task.inputs[0]
    planner.launch(f"scan.{op}.{x.dtype.name}", block, [planner.contiguous(x)], task.outputs)


def _sort(planner: CpuPlanner, task: Task) -> None:
    (keys, *carried), out = map(planner.contiguous, task.inputs), task.out
    buffers, length = [keys.bind("r"), (*carried, keys)[0].bind("r"), out.bind("w")], out.shape[-1]
    if length > LONG_ROW:
        buffers.append(planner.workspace(4 * keys.dtype.size * keys.size).bind("w"))
    planner.count(2048 * out.size, out.dtype)
    rows, bits = out.size // length, task.params.bits
    block = pack("SortParams", rows=rows, length=length, bits=bits, carries=bool(carried))
    planner.steps.append(Step(library.kernel(f"argsort.{keys.dtype.name}"), block, buffers))


def _partition(planner: CpuPlanner, task: Task) -> None:
    keys = planner.contiguous(task.inputs[0])
    planner.count(256 * keys.size, keys.dtype)
    outputs = [task.out]
    if keys.dtype.kind == "f" and keys.shape[-1] > LONG_ROW:
        outputs.append(planner.workspace(4 * keys.size))
    planner.launch(f"argpartition.{keys.dtype.name}", partition_block(task), [keys], outputs)


CANDIDATES = {
    "Gather": [Candidate("by rows", _gather)],
    "RowOffsets": [Candidate("by rows", _row_offsets)],
    "Scatter": [
        Candidate("in float32", _scatter_widened, _is_worth_widening),
        Candidate("in place", _scatter),
    ],
    "Arange": [Candidate("count", _arange)],
    "RandomBits": [Candidate("Threefry", _random_bits)],
    "ArgSort": [Candidate("radix sort", _sort)],
    "ArgPartition": [Candidate("bisection", _partition)],
    "Sort": [Candidate("radix sort", _sort)],
    **{name: [Candidate("serial", functools.partial(_scan, op))] for name, op in SCANS.items()},
}
