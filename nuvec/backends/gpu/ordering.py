"""A GPU's plans for work that follows an order: scans, sorts and scatters."""

import math
from collections.abc import Callable

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner, index_type
from nuvec.backends.gpu.reduction import identity_bits, power_of_two
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.core.dtype import int64, uint32, uint64
from nuvec.lowering import shapes
from nuvec.lowering.operands import Operand, divide_up
from nuvec.lowering.planner import accumulator
from nuvec.lowering.shapes import pack

# With fewer than half as many threads a large GPU waits for memory, and a scan's axis is cut up.
ENOUGH_THREADS = 1 << 18
SORT_TILE, DIGITS = 2048, 256
FEW_UPDATES = 32
# As in indexing.metal. A thread may go through the updates of a short scatter one by one.
LEVEL_BITS, SCATTER_COLUMNS, SHORT_SCATTER = 5, 4, 256


def scan(planner: GpuPlanner, inputs: list[Operand], out: Operand, op: str, axis: int) -> None:
    x, (outer, length, inner) = planner.contiguous(inputs[0]), shapes.around(out.shape, axis)
    by_rows = inner == 1 and length > 16
    threads, least = (outer * SIMD, 2048) if by_rows else (outer * inner, 64)
    wanted = divide_up(ENOUGH_THREADS, threads)
    whole = wanted <= 2 or length <= 2 * least
    piece = length if whole else least * divide_up(length, least * wanted)
    pieces = divide_up(length, piece)
    aligned = x.aligned and out.aligned and (outer == 1 or length % 4 == 0)
    shader, groups = kernels.scan(op, out.dtype.name, by_rows), divide_up(threads * pieces, THREADS)

    def launch(totals: Operand, target: Operand, only_totals: bool) -> None:
        params = pack(outer, length, inner, piece, pieces, only_totals, aligned)
        planner.launch(shader, params + identity_bits(op, out.dtype), [x, totals, target], groups)

    totals = x
    if pieces > 1:
        own, totals = (planner.scratch(out.dtype, (outer, pieces, inner)) for _ in range(2))
        launch(x, own, True)
        scan(planner, [own], totals, op, 1)
    launch(totals, out, False)


def argsort(planner: GpuPlanner, inputs: list[Operand], out: Operand, bits: int) -> None:
    keys, length = planner.contiguous(inputs[0]), out.shape[-1]
    rows, name, carries = out.size // length, keys.dtype.name, len(inputs) > 1
    carried = planner.contiguous(inputs[1]) if carries else keys
    if length <= SORT_TILE:
        padded = power_of_two(length)
        params, groups = (
            pack(rows, length, bits, carries, 0, padded),
            divide_up(rows * padded, SORT_TILE),
        )
        return planner.launch(kernels.sort("short", name), params, [keys, carried, out], groups)
    _radix_sort(planner, keys, carried if carries else None, out, bits, False)


def _radix_sort(
    planner: GpuPlanner,
    keys: Operand,
    carried: Operand | None,
    out: Operand,
    bits: int,
    keeps: bool,
) -> Operand:
    """Returns the keys, which are sorted if it `keeps` them."""
    length, name, carries = out.shape[-1], keys.dtype.name, carried is not None
    rows, carried = out.size // length, carried or keys
    tiles, passes = divide_up(length, SORT_TILE), divide_up(bits, 8)
    counts, ends = (planner.scratch(uint32, (rows, DIGITS * tiles)) for _ in range(2))
    rooms = [planner.scratch(keys.dtype, out.shape if passes + keeps > i else (1,)) for i in (1, 2)]
    # The last pass must leave its positions in `out`.
    positions = [out, planner.scratch(uint32, out.shape if passes > 1 else (1,))]
    for i in range(passes):
        params, left = pack(rows, length, bits + 8 * keeps, carries, 8 * i, tiles), passes - i
        planner.launch(kernels.sort("count", name), params, [keys, counts], rows * tiles)
        scan(planner, [counts], ends, "sum", 1)
        given = [keys, positions[left % 2] if i else carried, ends]
        keys = rooms[i % 2]
        moved = [keys, positions[(left - 1) % 2]]
        planner.launch(kernels.sort("move", name), params, given + moved, rows * tiles)
    return keys


def scatter(
    planner: GpuPlanner, inputs: list[Operand], out: Operand, mode: str, folded: bool
) -> None:
    count, limit, width = inputs[0].size, out.shape[0], math.prod(out.shape[1:])
    if not count:
        return
    name, message = out.dtype.name, shapes.bad_index("scatter", out, folded)
    if mode == "add" and name in ("int32", "uint32"):
        indices, updates, params = shapes.indexing(planner, out, inputs[0], inputs[1], folded)
        shader = kernels.scatter_atomic(name, indices.dtype.name, index_type(updates, out))
        operands, groups = (
            [updates, indices, shapes.touched(out, count)],
            divide_up(count * width, THREADS),
        )
        return planner.launch(shader, params, operands, groups, "rw", bad_index=message)
    if count > 2**32:
        raise ValueError(f"[scatter] A GPU applies at most 2^32 ordered updates, not {count:,}.")
    indices, updates, params = shapes.indexing(
        planner, out, planner.contiguous(inputs[0], int64), inputs[1], folded
    )
    order = keys = indices
    index = index_type(updates, out)
    if count > FEW_UPDATES:
        keys = planner.scratch(uint32 if index == "int" else uint64, (count,))
        shader, order = kernels.scatter_keys(keys.dtype.name), planner.scratch(uint32, (count,))
        planner.launch(shader, params, [indices, keys], divide_up(count, THREADS))
        bits = 8 * divide_up(limit.bit_length(), 8)
        if count > SORT_TILE:
            keys = _radix_sort(planner, keys, None, order, bits, True)
        else:
            argsort(planner, [keys], order, bits)
    across = min(
        width, SIMD * divide_up(width, SIMD * (SCATTER_COLUMNS if count > FEW_UPDATES else 1))
    )
    # At the top level, a thread is left with at most SHORT_SCATTER steps.
    shifts = range(0, 32, LEVEL_BITS)
    blocks = [count >> shift + LEVEL_BITS for shift in shifts if count >> shift > SHORT_SCATTER]
    totals = planner.scratch(accumulator(out.dtype), (sum(blocks), width)) if blocks else indices
    shader = kernels.scatter(mode, name, index)
    for level, tasks in enumerate([*blocks, count]):
        last = level == len(blocks)
        read = [x.bind("r") for x in (updates, indices, order, keys)]
        written = [
            totals.bind("r" if last else "rw" if level else "w"),
            shapes.touched(out, count * last).bind("rw" if last else ""),
        ]
        planner.add(
            shader,
            params + pack(across, count > FEW_UPDATES, count > SORT_TILE, level, not last),
            # Only the last launch reports, so the others have any buffer in the place of the cells.
            read + written + [indices.bind("")] * (not last),
            divide_up(tasks * across, THREADS),
            bad_index=message if last else None,
        )


LOWERINGS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(shapes.SCANS.values(), scan),
    "ArgSort": argsort,
    "Sort": argsort,
    "Scatter": scatter,
}
