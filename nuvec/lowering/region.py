"""A region: element-wise work over one shape, with reductions of it and work on their results.

Every value is seen in the whole shape, and a reduced one is broadcast along the axes that it lacks.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from nuvec.lowering.operands import Dims, Operand, Program, Strategy, memory_order

SHORT_RUN = 32
# Every back end combines up to this many elements one after another.
SHORT_AXIS = 8


class Walk(NamedTuple):
    """The order of a reduction: its axes, each kind from the slowest to the fastest."""

    outer: Dims
    reduced: Dims
    inner: Dims
    later: Dims = ()  # those that a second reduction takes, of the results of this one
    strategy: Strategy = None

    @classmethod
    def of(cls, shape: Dims, axes: Dims, strides: Dims, strategy: Strategy = None) -> "Walk":
        """`strides` is the layout that its input has, or would have if it were stored."""
        # A broadcast axis goes outermost: walking it gains nothing from the cache.
        order = [a for a in memory_order([s or 1 << 62 for s in strides]) if shape[a] > 1]
        reduced = tuple(a for a in order if a in axes)
        if strategy is None and len(reduced) > 1 and order[-2] not in reduced:
            # Short runs between kept axes, as in GroupNorm, would be read a few bytes at a time.
            others = math.prod(shape[a] for a in reduced[:-1])
            if order[-1] in reduced and shape[order[-1]] <= SHORT_RUN <= others:
                return cls.of(shape, reduced[:-1], strides)._replace(later=reduced[-1:])
            # The gradient of such a norm's scale starts with the same walk, and so shares its pass.
            is_grouped = len(order) == 4 and order[:2] == [*reduced]
            if is_grouped and shape[order[-1]] <= SHORT_RUN <= shape[reduced[1]]:
                return cls.of(shape, reduced[1:], strides)._replace(later=reduced[:1])
        # With SIMD groups, their lanes lie along the axis.
        cut = len(order) if strategy and strategy[0] else order.index(reduced[-1])
        outer, inner = (
            tuple(a for a in part if a not in reduced) for part in (order[:cut], order[cut:])
        )
        return cls(outer, reduced, inner, (), strategy)

    @classmethod
    def along_rows(cls, rank: int, first_axis: int) -> "Walk":
        return cls(tuple(range(first_axis)), tuple(range(first_axis, rank)), ())


class Region(NamedTuple):
    program: Program
    lacks: Mapping[int, Dims]  # by reduced value
    walks: Mapping[int, Walk]  # by reduction

    def args(self, value: int) -> Dims:
        return self.program.instruction(value).args if value >= len(self.program.inputs) else ()

    def under(self, roots: Iterable[int], known: Container[int] = ()) -> list[int]:
        """The values that `roots` are computed from, in order, down to those that are `known`."""
        found = set(roots)
        for value in range(max(found, default=-1), -1, -1):
            if value in found and value not in known:
                found.update(self.args(value))
        return sorted(found)

    def levels(self) -> list[int]:
        """Per value, how many reductions must follow each other before it is known."""
        found: list[int] = []
        for value in range(len(self.program.dtypes)):
            found.append(
                max((found[a] for a in self.args(value)), default=0) + (value in self.walks)
            )
        return found

    def part(
        self, roots: Sequence[int], stored: Mapping[int, Operand], known: Mapping[int, Operand]
    ) -> tuple["Region", dict[int, int]]:
        """What computes `roots` and `stored` from the `known` values, and the new numbers."""
        values = self.under([*roots, *stored], known)
        given = [v for v in values if v in known]
        computed = [v for v in values if v not in known]
        number = {value: i for i, value in enumerate(given + computed)}
        steps = (self.program.instruction(v) for v in computed)
        program = Program(
            self.program.shape,
            tuple(known[v] for v in given),
            tuple(step._replace(args=tuple(number[a] for a in step.args)) for step in steps),
            tuple((number[v], out) for v, out in stored.items()),
        )
        lacks = {number[v]: self.lacks[v] for v in computed if v in self.lacks}
        walks = {number[v]: self.walks[v] for v in computed if v in self.walks}
        return Region(program, lacks, walks), number


def kept_shape(shape: Dims, lacks: Dims) -> Dims:
    return tuple(1 if axis in lacks else n for axis, n in enumerate(shape))


def spread(x: Operand, shape: Dims, lacks: Dims) -> Operand:
    """`x`, whose axes split into those of `shape` that are not in `lacks`, in that shape."""
    return x.split(kept_shape(shape, lacks)).broadcast(shape)
