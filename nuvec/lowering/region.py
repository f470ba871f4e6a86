"""A region: element-wise work over one shape, with reductions of it and work on their results.

Every value is seen in the whole shape, and a reduced one is broadcast along the axes that it lacks.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from nuvec.lowering.operands import Dims, Instruction, Operand, Program, Strategy, memory_order

SHORT_RUN = 32


class Walk(NamedTuple):
    """All that the order of a reduction follows from, beside the shape."""

    axes: Dims
    strides: Dims  # the layout that its input has, or would have if it were stored
    strategy: Strategy


class Order(NamedTuple):
    """The axes of a reduction, each kind from the slowest to the fastest."""

    outer: Dims
    reduced: Dims
    inner: Dims
    later: Dims = ()  # those that a second reduction takes, of the results of this one


def order_of(shape: Dims, walk: Walk) -> Order:
    # A broadcast axis goes outermost: walking it gains nothing from the cache.
    order = [a for a in memory_order([s or 1 << 62 for s in walk.strides]) if shape[a] > 1]
    reduced = tuple(a for a in order if a in walk.axes)
    if walk.strategy is None and len(reduced) > 1 and order[-2] not in reduced:
        # Short runs between kept axes, as in GroupNorm, would be read a few bytes at a time.
        others = math.prod(shape[a] for a in reduced[:-1])
        if order[-1] in reduced and shape[order[-1]] <= SHORT_RUN <= others:
            return order_of(shape, walk._replace(axes=reduced[:-1]))._replace(later=reduced[-1:])
    # With SIMD groups, their lanes lie along the axis.
    cut = len(order) if walk.strategy and walk.strategy[0] else order.index(reduced[-1])
    outer, inner = (
        tuple(a for a in part if a not in reduced) for part in (order[:cut], order[cut:])
    )
    return Order(outer, reduced, inner)


class Member(NamedTuple):
    """A node, as the scheduler has it. A reduction's instruction is named in lower case."""

    instruction: Instruction
    shape: Dims
    lacks: Dims  # the axes of the whole shape along which it is reduced
    walk: Walk | None = None  # of a reduction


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
    """`x`, whose long axes are those of `shape` that are not in `lacks`, in that shape."""
    strides = (s for n, s in zip(x.shape, x.strides, strict=True) if n != 1)
    kept = kept_shape(shape, lacks)
    return x._replace(shape=shape, strides=tuple(0 if n == 1 else next(strides) for n in kept))


def region(
    shape: Dims,
    inputs: Sequence[Operand],
    members: Sequence[Member],
    outputs: Sequence[tuple[int, Operand]],
) -> Region:
    """An input that is seen in two ways becomes two. Repeated reductions become copies."""

    def seen(arg: int, by: Member) -> Operand:
        if by.walk or not by.lacks:
            return inputs[arg].broadcast(shape)
        return spread(inputs[arg].broadcast(by.shape), shape, by.lacks)

    uses = [seen(a, m) for m in members for a in m.instruction.args if a < len(inputs)]
    loads = {x: number for number, x in enumerate(dict.fromkeys(uses))}
    shift = len(loads) - len(inputs)
    steps, lacks, walks = [], {}, {}
    alike, first = list(range(len(loads))), dict[object, int]()
    for value, member in enumerate(members, len(loads)):
        op, dtype, given = member.instruction
        args = tuple(loads[seen(a, member)] if a < len(inputs) else a + shift for a in given)
        alike.append(first.setdefault((op, dtype, member.walk, *(alike[a] for a in args)), value))
        if member.walk and alike[value] != value:
            op, args = "Copy", (alike[value],)
        elif member.walk:
            walks[value] = member.walk
        if member.lacks:
            lacks[value] = member.lacks
        steps.append(Instruction(op, dtype, args))
    stored = tuple(
        (v + shift, spread(x, shape, lacks[v + shift]) if v + shift in lacks else x)
        for v, x in outputs
    )
    return Region(Program(shape, tuple(loads), tuple(steps), stored), lacks, walks)
