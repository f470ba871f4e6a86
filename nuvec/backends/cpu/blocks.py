"""Several steps as one, which runs them all over a block of rows while that is in the cache."""

import itertools
from collections.abc import Sequence

from nuvec.backends.cpu import library
from nuvec.lowering.blocks import pack
from nuvec.lowering.operands import Binding, Program, collapse, divide_up
from nuvec.runtime.plan import Step


def with_merged_rows(program: Program, first_axis: int) -> tuple[Program, int]:
    """The program with as few axes before that one as its layouts allow, and their number."""
    layouts = (x.strides[:first_axis] for x in program.operands)
    outer, merged = collapse(program.shape[:first_axis], *layouts)
    shape, strides = outer + program.shape[first_axis:], iter(merged)
    return program.over(
        shape, lambda x: x._replace(strides=next(strides) + x.strides[first_axis:])
    ), len(outer)


def cut(rows: int, height: int) -> list[tuple[int, int, int]]:
    """The first row, the height and the number of the whole blocks, and of a last short one."""
    count, rest = divmod(rows, height)
    return [(0, height, count)] * bool(count) + [(rows - rest, rest, 1)] * bool(rest)


def rows_of(program: Program, first: int, count: int) -> Program:
    """Those places of its first axis."""
    shape = (count, *program.shape[1:])
    return program.over(shape, lambda x: x.part(shape, first * x.strides[0], x.strides))


def step(
    steps: Sequence[Step], scratch: dict[int, int], strides: dict[int, int], count: int
) -> Step:
    """`steps` are those of the first block. `scratch` has the bytes of their own slots."""
    starts = [*itertools.accumulate((64 * divide_up(n, 64) for n in scratch.values()), initial=0)]
    places = dict(zip(scratch, starts, strict=False))
    params = pack("BlocksParams", blocks=count, steps=len(steps), scratch=starts[-1])
    bound, literals = dict[int, Binding](), []
    for inner in steps:
        run, own, given = inner.parts
        params += pack("BlockStepParams", run=run, buffers=len(inner.listed), bytes=len(own))
        for slot, offset, access, nbytes in inner.listed:
            if slot in places:
                params += pack("BlockUseParams", binding=-1, offset=places[slot] + offset, stride=0)
                continue
            # A slot keeps its first access: what the steps read of their results is no input.
            bound.setdefault(slot, (slot, 0, access, nbytes * (count if strides[slot] else 1)))
            binding = list(bound).index(slot)
            params += pack("BlockUseParams", binding=binding, offset=offset, stride=strides[slot])
        literals += [(slot, len(params) + position) for slot, position in given]
        params += own
    return Step(library.kernel("in_blocks", label="rows"), params, list(bound.values()), literals)
