"""From deferred nodes to loads and instructions: their views move down to what is stored."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec.base.elementwise import MOVES
from nuvec.core.dtype import Dtype, int64
from nuvec.core.primitive import Kind
from nuvec.lowering.builder import Builder
from nuvec.lowering.loads import coordinate
from nuvec.lowering.operands import Dims, Operand
from nuvec.lowering.planner import Planner


class Member(NamedTuple):
    """A node, as the scheduler has it."""

    name: str
    kind: int
    dtype: Dtype
    args: Dims
    shape: Dims
    strides: Dims  # the layout that it has, or would have if it were stored
    params: Any
    origin: str


class Subgraph(NamedTuple):
    """Its values are numbered through the three lists."""

    inputs: Sequence[Operand]
    deferred: Sequence[Member]
    members: Sequence[Member]


class View(NamedTuple):
    """A reshape only splits axes. An assignment puts an array at `starts` of a larger shape."""

    kind: int
    shape: Dims
    params: Any = ()

    def of(self, x: Operand) -> Operand:
        """`aligned` goes on telling of the slot's own first element."""
        if self.kind == Kind.BROADCAST:
            return x.broadcast(self.shape)
        if self.kind == Kind.TRANSPOSE:
            return x.permuted(self.params.axes)
        if self.kind == Kind.SLICE:
            starts = self.params.starts
            strides = tuple(s * step for s, step in zip(x.strides, self.params.steps, strict=True))
        elif self.kind == Kind.ASSIGN:
            starts, strides = [-start for start in self.params], x.strides
        else:
            return x.split(self.shape)
        skipped = x.dtype.size * sum(i * s for i, s in zip(starts, x.strides, strict=True))
        return x._replace(shape=self.shape, strides=strides, offset=x.offset + skipped)


def _through(x: Operand, views: Sequence[View]) -> Operand:
    for view in views:
        x = view.of(x)
    return x


class Expansion:
    """Adds inputs and deferred nodes to a builder, as they are seen through some views."""

    def __init__(self, planner: Planner, graph: Subgraph, builder: Builder) -> None:
        self._planner, self._graph, self._builder = planner, graph, builder
        self._values: dict[tuple[int, tuple[View, ...]], int] = {}
        self._gathers: dict[int, list[Operand]] = {}

    def value(self, number: int, *views: View) -> int:
        if (number, views) not in self._values:
            self._values[number, views] = self._expand(number, views)
        return self._values[number, views]

    def _node(self, number: int) -> Member | None:
        place = number - len(self._graph.inputs)
        return self._graph.deferred[place] if place >= 0 else None

    def _expand(self, number: int, views: tuple[View, ...]) -> int:
        node = self._node(number)
        if node is None or node.kind in (Kind.GATHER, Kind.CONCATENATE, Kind.ASSIGN):
            terms = (_through(x, views) for x in self._terms(number))
            return self._builder.load(
                [x._replace(aligned=x.aligned and x.offset % 16 == 0) for x in terms]
            )
        args = [self.value(arg, _view_of(node), *views) for arg in node.args]
        if node.kind != Kind.ELEMENTWISE or node.name in MOVES:
            return args[0]
        return self._builder.apply(node.name, node.dtype, args)

    def _terms(self, number: int) -> list[Operand]:
        """The arguments of a LOAD, for a value that is only moved."""
        node = self._node(number)
        if node is None:
            x = self._graph.inputs[number]
            return [x if x.literal else x._replace(role="array", limit=x.size)]
        if node.kind == Kind.GATHER:
            if number not in self._gathers:
                self._gathers[number] = self._gather(node)
            return self._gathers[number]
        if node.kind == Kind.ASSIGN:
            base, part = node.args
            return self._placed(part, node.params.starts, node.shape) + self._terms(base)
        if node.kind != Kind.CONCATENATE:
            return [_view_of(node).of(x) for x in self._terms(node.args[0])]
        terms, starts, axis = list[Operand](), [0] * len(node.shape), node.params.axis
        for arg in node.args:
            terms += self._placed(arg, tuple(starts), node.shape)
            starts[axis] += self._shape(arg)[axis]
        return terms

    def _shape(self, number: int) -> Dims:
        return (self._node(number) or self._graph.inputs[number]).shape

    def _placed(self, number: int, starts: Dims, shape: Dims) -> list[Operand]:
        """Its cases, which hold only within its own window of `shape`."""
        lengths, view = self._shape(number), View(Kind.ASSIGN, shape, starts)
        window = [
            coordinate(shape, axis, start, n)
            for axis, (start, n) in enumerate(zip(starts, lengths, strict=True))
            if n != shape[axis]
        ]
        found = list[Operand]()
        for x in map(view.of, self._terms(number) if math.prod(lengths) else ()):
            found += [x] if x.role == "coordinate" else [*window, x]
        return found

    def _gather(self, node: Member) -> list[Operand]:
        """A step of its own checks the indices, and turns them into offsets."""
        (table, indices), axes = (self._graph.inputs[a] for a in node.args), node.params.axes
        offsets = self._planner.scratch(int64, indices.shape)
        self._planner.run("RowOffsets", [table, indices], [offsets], node.params)
        self._planner.steps[-1].origin = node.origin
        rows, columns = (0,) * len(indices.shape), table.strides[axes:]
        aligned = table.aligned and all(
            s * table.dtype.size % 16 == 0 for s in table.strides[:axes]
        )
        offsets = offsets.part(node.shape, 0, offsets.strides + (0,) * len(columns))
        table = table.part(node.shape, 0, rows + columns)._replace(literal=False, aligned=aligned)
        return [offsets._replace(role="offsets"), table._replace(role="array", limit=table.size)]


def _view_of(node: Member) -> View:
    """How it sees its inputs."""
    if node.kind in (Kind.TRANSPOSE, Kind.SLICE):
        return View(node.kind, node.shape, node.params)
    return View(Kind.RESHAPE if node.kind == Kind.RESHAPE else Kind.BROADCAST, node.shape)
