"""Short axes, written out: each of their places becomes values of its own."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

from nuvec.lowering.builder import Builder
from nuvec.lowering.operands import LOAD, Dims, Operand, Program
from nuvec.lowering.planner import accumulator
from nuvec.lowering.region import SHORT_AXIS, Region

Place = tuple[tuple[int, int], ...]  # axes, each with an index
_COMBINED_BY = {"sum": "Add", "prod": "Multiply", "max": "Maximum", "min": "Minimum"}


def _places(shape: Dims, axes: Dims) -> Iterator[Place]:
    return itertools.product(*([(axis, i) for i in range(shape[axis])] for axis in axes))


def _at(x: Operand, place: Place) -> Operand:
    strides, first = list(x.strides), sum(x.strides[axis] * i for axis, i in place)
    for axis, _ in place:
        strides[axis] = 0
    return x.part(x.shape, first, tuple(strides))


class _Unrolling:
    """Copies values into a builder. The reductions that are `short` become chains."""

    def __init__(self, region: Region, short: set[int]) -> None:
        self._region, self._short = region, short
        self._copied: dict[tuple[int, Place], int] = {}
        self.builder = Builder(region.program.shape)

    def value(self, value: int, place: Place = ()) -> int:
        """The value at `place`, all along its axes."""
        lacks = self._region.lacks.get(value, ())
        place = tuple(sorted(fixed for fixed in place if fixed[0] not in lacks))
        if (value, place) not in self._copied:
            self._copied[value, place] = self._copy(value, place, lacks)
        return self._copied[value, place]

    def _copy(self, value: int, place: Place, lacks: Dims) -> int:
        program, builder = self._region.program, self.builder
        if value < len(program.inputs):
            return builder.load([_at(program.inputs[value], place)])
        op, dtype, args = program.instruction(value)
        lacks = tuple(sorted({*lacks, *dict(place)}))
        if op == LOAD:
            return builder.load([_at(program.inputs[arg], place) for arg in args])
        if value not in self._short:
            given = [self.value(arg, place) for arg in args]
            return builder.apply(op, dtype, given, lacks, self._region.walks.get(value))
        wide, places = accumulator(dtype), _places(program.shape, self._region.walks[value].reduced)
        terms = [self.value(args[0], place + each) for each in places]
        if wide is not dtype:
            terms = [builder.apply("AsType", wide, [term], lacks) for term in terms]
        total = functools.reduce(
            lambda *ab: builder.apply(_COMBINED_BY[op], wide, ab, lacks), terms
        )
        return total if wide is dtype else builder.apply("AsType", dtype, [total], lacks)


def without_short_reductions(region: Region) -> Region:
    """Those of a few elements become element-wise, in the order that their kernels would have."""
    program, short = region.program, set[int]()
    for value, walk in region.walks.items():
        op, dtype, args = program.instruction(value)
        earlier = (region.walks.keys() & region.under(args)) - short
        if (
            math.prod(program.shape[axis] for axis in walk.reduced) <= SHORT_AXIS
            and op in _COMBINED_BY
            and dtype.kind != "c"
            and walk.strategy is None
            and all(set(walk.reduced) <= set(region.lacks[other]) for other in earlier)
        ):
            short.add(value)
    if not short:
        return region
    unrolling = _Unrolling(region, short)
    return unrolling.builder.region([(unrolling.value(v), x) for v, x in program.outputs])


def by_columns(program: Program, columns: int, values: Iterable[int]) -> tuple[Program, list[int]]:
    """The program without the last axes, of that size, and each value at each of their places."""
    unrolling, shape = _Unrolling(Region(program, {}, {}), set()), program.shape
    first_axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis:]) == columns)
    places = list(_places(shape, tuple(range(first_axis, len(shape)))))
    results = [unrolling.value(value, place) for value in values for place in places]
    stored = [(unrolling.value(v, p), _at(x, p)) for v, x in program.outputs for p in places]
    unrolled = unrolling.builder.region(stored).program
    unrolled = unrolled.over(shape[:first_axis], lambda x: x.permuted(range(first_axis)))
    return unrolled, [unrolling.builder.number(value) for value in results]
