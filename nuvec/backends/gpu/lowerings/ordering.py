"""Scans, sorts and partitions."""

import functools
from collections.abc import Callable

from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.gpu.reduction import identity_bits
from nuvec.backends.gpu.shader import SIMD, THREADS
from nuvec.core.dtype import uint32
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.lowering.indexing import SCANS, partition_block
from nuvec.lowering.operands import Operand, around, divide_up, power_of_two

# With fewer than half as many threads a large GPU waits for memory, and a scan's axis is cut up.
ENOUGH_THREADS = 1 << 18
SORT_TILE, DIGITS = 2048, 256
# Each tile of a radix selection reads the records of all its row's tiles.
MOST_TILES, RECORD = 256, DIGITS + 4


def scan(planner: GpuPlanner, x: Operand, out: Operand, op: str, axis: int) -> None:
    x, (outer, length, inner) = planner.contiguous(x), around(out.shape, axis)
    by_rows = inner == 1 and length > 16
    threads, least = (outer * SIMD, 2048) if by_rows else (outer * inner, 64)
    wanted = divide_up(ENOUGH_THREADS, threads)
    whole = wanted <= 2 or length <= 2 * least
    piece = length if whole else least * divide_up(length, least * wanted)
    pieces = divide_up(length, piece)
    aligned = x.aligned and out.aligned and (outer == 1 or length % 4 == 0)
    shader, groups = kernels.scan(op, out.dtype.name, by_rows), divide_up(threads * pieces, THREADS)

    def launch(totals: Operand, target: Operand, only_totals: bool) -> None:
        block = pack(
            "PieceParams",
            scan=pack("ScanParams", outer=outer, length=length, inner=inner),
            piece=piece, pieces=pieces, only_totals=only_totals, aligned=aligned,
            identity=identity_bits(op, out.dtype),
        )  # fmt: skip
        planner.launch(shader, block, [x, totals, target], groups)

    totals = x
    if pieces > 1:
        own, totals = (planner.scratch(out.dtype, (outer, pieces, inner)) for _ in range(2))
        launch(x, own, True)
        scan(planner, own, totals, op, 1)
    launch(totals, out, False)


def _sort_block(out: Operand, bits: int, carries: bool, shift: int, tiles: int) -> bytes:
    rows, length = out.size // out.shape[-1], out.shape[-1]
    sort = pack("SortParams", rows=rows, length=length, bits=bits, carries=carries)
    return pack("RadixParams", sort=sort, shift=shift, tiles=tiles)


def bitonic_sort(
    planner: GpuPlanner, keys: Operand, carried: Operand | None, out: Operand, bits: int
) -> None:
    """`out` gets the positions that sort each row of keys, or else the `carried` words."""
    padded = power_of_two(out.shape[-1])
    block = _sort_block(out, bits, carried is not None, 0, padded)
    groups = divide_up(out.size // out.shape[-1] * padded, SORT_TILE)
    planner.launch(
        kernels.sort("short", keys.dtype.name), block, [keys, carried or keys, out], groups
    )


def radix_sort(
    planner: GpuPlanner,
    keys: Operand,
    carried: Operand | None,
    out: Operand,
    bits: int,
    keeps: bool = False,
) -> Operand:
    """Returns the keys, which are sorted if it `keeps` them."""
    length, name, carries = out.shape[-1], keys.dtype.name, carried is not None
    rows, carried = out.size // length, carried or keys
    tiles, passes = divide_up(length, SORT_TILE), divide_up(bits, 8)
    counts, ends = (planner.scratch(uint32, (rows, DIGITS * tiles)) for _ in range(2))
    buffers = [
        planner.scratch(keys.dtype, out.shape if passes + keeps > i else (1,)) for i in (1, 2)
    ]
    # The last pass must leave its positions in `out`.
    positions = [out, planner.scratch(uint32, out.shape if passes > 1 else (1,))]
    for i in range(passes):
        block, left = _sort_block(out, bits + 8 * keeps, carries, 8 * i, tiles), passes - i
        planner.launch(kernels.sort("count", name), block, [keys, counts], rows * tiles)
        scan(planner, counts, ends, "sum", 1)
        given = [keys, positions[left % 2] if i else carried, ends]
        keys = buffers[i % 2]
        moved = [keys, positions[(left - 1) % 2]]
        planner.launch(kernels.sort("move", name), block, given + moved, rows * tiles)
    return keys


def _sort(method: Callable[..., object], planner: GpuPlanner, task: Task) -> None:
    keys, carried = (*map(planner.contiguous, task.inputs), None)[:2]
    method(planner, keys, carried, task.out, task.params.bits)


def _partition_short(planner: GpuPlanner, task: Task) -> None:
    keys = planner.contiguous(task.inputs[0])
    length = keys.shape[-1]
    held = next(n for n in kernels.HELD_KEYS if n * SIMD >= length)
    shader = kernels.partition_short(keys.dtype.name, held)
    groups = divide_up(keys.size // length * SIMD, THREADS)
    planner.launch(shader, partition_block(task), [keys, task.out], groups)


def _radix_selection(planner: GpuPlanner, task: Task) -> None:
    keys, bits = planner.contiguous(task.inputs[0]), task.params.bits
    rows, length = keys.size // keys.shape[-1], keys.shape[-1]
    wanted = min(MOST_TILES, divide_up(ENOUGH_THREADS, rows * THREADS))
    tile = SORT_TILE * divide_up(length, SORT_TILE * wanted)
    tiles = divide_up(length, tile)
    records = [planner.scratch(uint32, (rows, tiles, RECORD)) for _ in range(2)]
    shader, source, whole = kernels.partition_long(keys.dtype.name), keys, partition_block(task)
    for known in range(0, bits + 8, 8):
        target = task.out if known == bits else records[known // 8 % 2]
        block = pack("SelectionParams", partition=whole, tiles=tiles, tile=tile, known=known)
        planner.launch(shader, block, [keys, source, target], rows * tiles)
        source = target


def _scan(op: str, planner: GpuPlanner, task: Task) -> None:
    scan(planner, task.inputs[0], task.out, op, task.params.axis)


_SORTS = [
    Candidate(
        "bitonic sort",
        functools.partial(_sort, bitonic_sort),
        lambda t: t.out.shape[-1] <= SORT_TILE,
    ),
    Candidate("radix sort", functools.partial(_sort, radix_sort)),
]
CANDIDATES = {
    "ArgSort": _SORTS,
    "Sort": _SORTS,
    "ArgPartition": [
        Candidate(
            "in registers",
            _partition_short,
            lambda t: t.inputs[0].shape[-1] <= kernels.HELD_KEYS[-1] * SIMD,
        ),
        Candidate("radix selection", _radix_selection),
    ],
    **{name: [Candidate("in pieces", functools.partial(_scan, op))] for name, op in SCANS.items()},
}
