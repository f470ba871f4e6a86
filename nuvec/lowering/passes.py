"""From a region to passes over memory.

Reductions that do not wait for each other share a pass, and a later pass computes again what costs
less than storing it. Where rows are independent, a back end may run all passes a row at a time.
"""

import math
from collections.abc import Iterable, Sequence

from nuvec.base.elementwise import MOVES, OPS
from nuvec.lowering.operands import LOAD, Dims, Operand, Program
from nuvec.lowering.planner import Planner
from nuvec.lowering.region import SHORT_AXIS, Region, Walk, kept_shape, spread
from nuvec.lowering.unroll import without_short_reductions

MAX_BUFFERS, MAX_SIBLINGS = 26, 4


def fits_one_kernel(program: Program, results: int = 0) -> bool:
    return len(program.buffers) + results <= MAX_BUFFERS


class Passes:
    """Adds a region's steps to a planner. With `cached`, storing a value costs nothing."""

    def __init__(self, planner: Planner, region: Region, cached: bool = False) -> None:
        self._planner, self._region, self._cached = planner, region, cached
        self.program, self._pairwise = region.program, _is_pairwise(region.program) and not cached
        self._shape, self._dtypes = region.program.shape, region.program.dtypes
        self._outputs = dict(region.program.outputs)
        self.known = dict(enumerate(region.program.inputs))  # the values that are in memory
        self.written_last: set[int] = set()  # slots, after whose pass nothing large is read

    @classmethod
    def of(cls, planner: Planner, region: Region) -> "Passes":
        unrolled = without_short_reductions(region) if _is_pairwise(region.program) else region
        return cls(planner, unrolled if fits_one_kernel(unrolled.program) else region)

    def _is_computed_again(self, value: int) -> bool:
        """Of pairwise work: a value that lacks only short axes is too large to store."""
        lacked = math.prod(self._shape[axis] for axis in self._region.lacks.get(value, ()))
        return self._pairwise and lacked <= SHORT_AXIS and value not in self._region.walks

    def _target(self, value: int) -> Operand:
        if value in self._outputs:
            return self._outputs[value]
        lacks = self._region.lacks.get(value, ())
        made = self._planner.scratch(self._dtypes[value], kept_shape(self._shape, lacks))
        return spread(made, self._shape, lacks)

    def _missing(self, values: Iterable[int]) -> list[int]:
        return [v for v in values if v not in self.known]

    def _store(self, values: Sequence[int]) -> bool:
        """A pass for values of one shape. Returns whether one kernel could take it."""
        stored = {v: self._target(v) for v in values}
        program = self._region.part((), stored, self.known)[0].program
        if fits_one_kernel(program):
            shape = kept_shape(self._shape, self._region.lacks.get(values[0], ()))
            self._planner.map_in_memory_order(program.over(shape))
            self.known |= stored
            return True
        for value in self._region.args(values[0]) if len(values) == 1 else values:
            if value not in self.known:
                self._store([value])
        if len(values) == 1:
            self._store(values)
        return False

    def _reduce(self, siblings: Sequence[int], beside: Sequence[int]) -> None:
        """A pass for reductions that walk alike, which also stores the values `beside`."""
        region, stored = self._region, {v: self._target(v) for v in beside}
        sources = [region.args(v)[0] for v in siblings]
        part, number = region.part(sources, stored, self.known)
        if not fits_one_kernel(part.program, len(siblings)):
            self._store(self._missing(dict.fromkeys([*beside, *sources])))
            return self._reduce(siblings, ())
        walks, targets = [region.walks[v] for v in siblings], {v: self._target(v) for v in siblings}
        op = region.program.instruction(siblings[0]).op
        results = [(number[s], targets[v]) for s, v in zip(sources, siblings, strict=True)]
        if walks[0].later:
            self._planner.reduce_twice(part.program, op, walks, results)
        else:
            self._planner.reduce_along(part.program, op, walks[0], results)
        self.known |= stored | targets

    def _siblings(self, reductions: Iterable[int]) -> list[list[int]]:
        region, kinds = self._region, dict[object, list[list[int]]]()
        for value in reductions:
            op, _, (source,) = region.program.instruction(value)
            first = region.walks[value]._replace(later=()), bool(region.walks[value].later)
            passes = kinds.setdefault((op, self._dtypes[source], first), [[]])
            if len(passes[-1]) == MAX_SIBLINGS:
                passes.append([])
            passes[-1].append(value)
        return [siblings for passes in kinds.values() for siblings in passes]

    def _cost(self, value: int, stored: Sequence[int]) -> float:
        """Of computing it again: per element, the bytes that take as long to read."""
        region, size, total = self._region, math.prod(self._shape), 0.0
        for v in region.under([value], {*self.known, *stored}):
            if v in stored or (v in self.known and self.known[v].bind("r")[3] >= size):
                total += self._dtypes[v].size
            elif v not in self.known:
                op = region.program.instruction(v).op
                simple = (
                    op in MOVES or op in (LOAD, "Select", "Divide") or OPS[op].promotion != "float"
                )
                total += self._planner.bytes_per_operation * (1 if simple else 8)
        return total

    def _worth_storing(self, now: Sequence[int], later: Sequence[Sequence[int]]) -> list[int]:
        """Of the values that a pass computes for the roots `now`, for the roots of later passes."""
        region, chosen = self._region, list[int]()
        if self._pairwise:
            return chosen
        computed = set(self._missing(region.under(now, self.known)))
        edge = {*self.known, *computed, *region.lacks}
        readers = [computed.intersection(region.under(roots, edge)) for roots in later]
        for value in sorted(set().union(*readers) - region.lacks.keys()):
            uses, size = sum(value in read for read in readers), self._dtypes[value].size
            # A write takes about as long as two reads. An output is written in any case.
            stored = size * (uses + 2 * (value not in self._outputs))
            if self._cached or uses * self._cost(value, chosen) > 1.25 * stored:
                chosen.append(value)
        return chosen

    def _reduced_values(self, level: int, levels: Sequence[int], needed: set[int]) -> None:
        region, by_axes = self._region, dict[Dims, list[int]]()
        for value in self._missing(sorted(needed)):
            if value in region.lacks and levels[value] == level:
                by_axes.setdefault(region.lacks[value], []).append(value)
        for values in by_axes.values():
            self._store(values)

    def _by_rows(self) -> None:
        """Hands the back end all that depends on no reduction but those along rows."""
        region, shape = self._region, self._shape
        along_rows = [v for v, w in region.walks.items() if _is_along_rows(shape, w)]
        if not along_rows or any(x.role == "coordinate" for x in region.program.inputs):
            return
        axes, others = region.lacks[along_rows[0]], set[int]()
        for value in range(len(self._dtypes)):
            foreign = region.lacks.get(value, axes) != axes or (
                value in region.walks and value not in along_rows
            )
            if foreign or not others.isdisjoint(region.args(value)):
                others.add(value)
        reduced = region.lacks.keys() - others
        needed = reduced.intersection(region.under(others.intersection(self._outputs), reduced))
        wanted = sorted(needed | self._outputs.keys() - others)
        stored = {v: self._target(v) for v in wanted}
        part = region.part((), stored, self.known)[0]
        # A reduction that nothing follows has a kernel of its own.
        followed = len(part.lacks) > 1 or any(
            level and v not in part.lacks for v, level in enumerate(part.levels())
        )
        if not (followed and part.walks and fits_one_kernel(part.program)):
            return
        if (last := self._planner.by_rows(part, axes[0])) is not None:
            self.known |= stored
            self.written_last = set() if others else last

    def add(self) -> None:
        if not self._cached:
            self._by_rows()
        region, levels = self._region, self._region.levels()
        live = self._missing(region.under(self._outputs, self.known))
        whole = [v for v in live if v in self._outputs and v not in region.lacks]
        # Reduced values that a pass over the whole shape reads, or that are seen outside.
        needed = {a for v in live if v not in region.lacks for a in region.args(v)}
        needed |= {a for v in live for a in region.args(v) if levels[a] < levels[v]}
        again = [v for v in live if self._is_computed_again(v)]
        needed = needed.union(*map(region.args, again)).difference(again) | self._outputs.keys()
        depth = max((levels[v] for v in live), default=0)
        passes = [
            (level, siblings)
            for level in range(1, depth + 1)
            for siblings in self._siblings(
                v for v in live if v in region.walks and levels[v] == level
            )
        ]
        roots = [[region.args(v)[0] for v in siblings] for _, siblings in passes]
        ends_in_a_map = not passes or any(levels[v] == depth for v in whole)
        for level in range(depth + 1):
            for i, (own_level, siblings) in enumerate(passes):
                if own_level != level:
                    continue
                if region.args(siblings[0])[0] in region.lacks:
                    self._reduce(siblings, ())
                elif i + 1 == len(passes) and not ends_in_a_map:
                    self._reduce(siblings, self._missing(whole))
                else:
                    later = [*roots[i + 1 :], self._missing(whole)]
                    self._reduce(siblings, self._worth_storing(roots[i], later))
            self._reduced_values(level, levels, needed)
        if (last := self._missing(whole)) and self._store(last):
            self.written_last = {self._outputs[v].slot for v in last}


def _is_along_rows(shape: Dims, walk: Walk) -> bool:
    return walk == Walk.along_rows(len(shape), walk.reduced[0])


def _is_pairwise(program: Program) -> bool:
    """Whether all that it reads is much smaller than its shape, and so is all that it may store."""
    read = sum(x.bind("r")[3] // x.dtype.size for x in program.inputs)
    return 16 * read <= math.prod(program.shape)
