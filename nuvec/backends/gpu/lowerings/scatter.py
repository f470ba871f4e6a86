"""Scatters."""

import math

from nuvec.backends.gpu import codegen, kernels
from nuvec.backends.gpu.lowerings import ordering
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.shader import SIMD, THREADS, Shader, label
from nuvec.base.elementwise import STORED_TYPES, VALUE_TYPES
from nuvec.core.dtype import bool_, int32, uint32, uint64
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.indexing import Indexing, updates_of
from nuvec.lowering.operands import Instruction, Operand, Program, divide_up, power_of_two
from nuvec.lowering.planner import accumulator

FEW_UPDATES = 32
# As in scatter.metal. A thread may go through the updates of a short scatter one by one.
LEVEL_BITS, SHORT_SCATTER = 5, 256
LONGEST_SEGMENT, AT_ONCE = 32, 8


def _sums_words(task: Task) -> bool:
    """Integers give the same sum in any order."""
    sums = task.params.mode == "add" and task.out.dtype in (int32, uint32)
    return sums and task.inputs[0].size > 0 and task.prologue is None


def _atomic_scatter(planner: GpuPlanner, task: Task) -> None:
    (indices, updates), out = task.inputs, task.out
    p = Indexing.of(planner, out, indices, updates, task.params.folded)
    shader = kernels.scatter_atomic(out.dtype.name, indices.dtype.name, index_type(p.source, out))
    operands, groups = [p.source, p.indices, p.touched(out)], divide_up(updates.size, THREADS)
    planner.launch(shader, p.block(), operands, groups, "rw", bad_index=p.bad_index("scatter"))


def _sets_one_value(task: Task) -> bool:
    """In so many rows that a pass over the table costs less than a sort."""
    count, updates = task.inputs[0].size, task.inputs[1]
    if task.params.mode != "set" or task.prologue is not None or updates.extent > 1:
        return False
    return count > ordering.SORT_TILE and task.out.shape[0] <= 4 * count < 2**33


def _masked_scatter(planner: GpuPlanner, task: Task) -> None:
    """The updates need no order: they count the hits of each row, and a select does the rest."""
    (indices, updates), out = task.inputs, task.out
    hits = planner.scratch(int32, out.shape[:1])
    planner.clear(hits)
    zero, one = hits.part((1,)), planner.scratch(int32, (1,))
    steps = Instruction("Equal", bool_, (0, 0)), Instruction("AsType", int32, (1,))
    planner.map(Program((1,), (zero,), steps, ((2, one),)))
    ones = one.part(indices.shape, 0, (0,) * len(indices.shape))
    _atomic_scatter(planner, Task([indices, ones], [hits], task.params))
    flat = (0,) * len(out.shape)
    given = hits.part(out.shape, 0, (1, *flat[1:])), updates.part(out.shape, 0, flat), out
    steps = Instruction("AsType", bool_, (0,)), Instruction("Select", out.dtype, (3, 1, 2))
    planner.map(Program(out.shape, given, steps, ((4, out),)), "rw")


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


def kernel(
    mode: str, updates: Program, table: Operand, index: str
) -> tuple[Shader, codegen.Generated, int]:
    """Also the columns of one thread."""
    name, width = table.dtype.name, math.prod(table.shape[1:])
    # The threads of a SIMD group should have one row, or they would wait for each other.
    chunk = min(power_of_two(divide_up(width, SIMD)), 32 // table.dtype.size, 8)
    way = codegen.Way(math.prod(updates.shape) // width, width, AT_ONCE)
    result = len(updates.dtypes) - 1
    code = codegen.generate(
        updates, "ScatterParams", index, chunk, width, results=(result,), way=way
    )
    own = "const long", "const uint", "const uint" if index == "int" else "const ulong"
    buffers = (*code.types, *own, VALUE_TYPES[name], STORED_TYPES[name], "int")
    aligned = str(table.aligned and width % chunk == 0).lower()
    given = "".join(f"b{n}, " for n in range(len(code.types), len(buffers)))
    shader = Shader(
        label("scatter", mode, name, "fused" * bool(updates.instructions), index=index),
        ("map.metal", "indexing.metal", "scatter.metal"),
        buffers,
        "Params",
        f"scatter<{kernels.OPERATORS[mode]}, {aligned}>({code.construction()}, {given}p.head, at);",
        definitions=code.definitions,
    )
    return shader, code, chunk


def _ordered_scatter(planner: GpuPlanner, task: Task) -> None:
    out, updates, count = task.out, updates_of(task), task.inputs[0].size
    if not count:
        return
    if count > 2**32:
        raise ValueError(f"[scatter] A GPU applies at most 2^32 ordered updates, not {count:,}.")
    p, width = Indexing.of_scatter(planner, task), math.prod(out.shape[1:])
    index, sorts = index_type(out, p.source, *updates.inputs), count > FEW_UPDATES
    shader, code, chunk = kernel(task.params.mode, updates, out, index)
    if updates.instructions and not planner.takes(
        shader, 2 * p.block() + code.params, count * width
    ):
        stored = Program(updates.shape, (planner.stored(updates),))
        shader, code, chunk = kernel(task.params.mode, stored, out, index)
    order, keys = _sorted_by_row(planner, p, index) if sorts else (p.indices, p.indices)
    # At the top level, a thread is left with at most SHORT_SCATTER steps.
    shifts = range(0, 32, LEVEL_BITS)
    blocks = [count >> shift + LEVEL_BITS for shift in shifts if count >> shift > SHORT_SCATTER]
    totals = planner.scratch(accumulator(out.dtype), (sum(blocks), width)) if blocks else p.indices
    # Where rows have several updates each, most threads would find nothing to do at a single one.
    segment = min(2 * count // out.shape[0] or 1, LONGEST_SEGMENT) if sorts else 1
    across = divide_up(width, chunk)
    across = SIMD * divide_up(across, SIMD) if 2 * across > SIMD else across
    read = [*code.buffers, *(x.bind("r") for x in (p.indices, order, keys))]
    for level, tasks in enumerate([*blocks, divide_up(count, segment)]):
        prepares = level < len(blocks)
        head = pack(
            "ScatterParams",
            index=p.block(), across=across, segment=segment, sorted=sorts,
            has_keys=count > ordering.SORT_TILE, levels=level, prepares=prepares,
        )  # fmt: skip
        if prepares:
            # It neither writes the table nor reports, so any buffer takes those places.
            written = [totals.bind("rw" if level else "w"), *[p.indices.bind("")] * 2]
        else:
            written = [totals.bind("r"), p.touched(out).bind("rw")]
        planner.add(
            shader,
            head + code.params,
            read + written,
            divide_up(tasks * across, THREADS),
            code.literals_after(head),
            None if prepares else p.bad_index("scatter"),
        )


CANDIDATES = {
    "Scatter": [
        Candidate("atomic", _atomic_scatter, _sums_words),
        Candidate("by a mask", _masked_scatter, _sets_one_value),
        Candidate("in order", _ordered_scatter),
    ]
}
