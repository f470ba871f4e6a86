"""Reverse mode through a loop: a loop the other way, over values that the first one stacks.

Those residuals become further outputs of the first loop, which so runs once for its results and
its gradient.
"""

import math
from collections.abc import Hashable, Sequence

from nuvec import ops as m
from nuvec.core.builtin import ARGUMENT, MATMUL, RESHAPE, SLICE, TRANSPOSE
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.matmuls import matmul_vjp
from nuvec.ops.primitive import Operation
from nuvec.ops.reduce import widened
from nuvec.schedule.control import needed_results
from nuvec.transforms import effects, reverse
from nuvec.transforms.control.loops import Builder, Flow, building
from nuvec.transforms.control.recording import dependents, is_new, placeholder, type_of
from nuvec.transforms.tape import Flat


def _size(node: Node) -> int:
    return math.prod(node.dims)


def _shown(node: Node) -> Node:
    """The value whose elements it has, in the same order."""
    while node.primitive in (ARGUMENT, RESHAPE):
        node = node.operands[0]
    return node


def _identity(a: array) -> Hashable:
    """The same for each `w.T` that a body has built, so that they share one sum."""
    node = calls.node_of(a)
    return (node.operands[0], node.params) if node.primitive is TRANSPOSE else node


class _Step:
    """The body, built again inside the backward loop."""

    def __init__(self, loop: Builder, op: Operation) -> None:
        p = op.params
        self._loop, self._op, self._positions = loop, op, dict[Node, int]()
        self.stacks: dict[Node, array] = {}  # what the backward loop is given a slice of
        self.inputs = list(op.inputs)
        for i, a in enumerate(op.inputs[: p.carries + p.scanned]):
            if i >= p.carries:
                self.inputs[i] = loop.slice(a)
                self.stacks[calls.node_of(self.inputs[i])] = a
            elif i in p.tokens:
                self.inputs[i] = m.zeros_like(a)
            elif p.body.results[i] != i:
                self.inputs[i] = placeholder(loop.trace, type_of(a))
                self._positions[calls.node_of(self.inputs[i])] = i
        self._varying = [*self.stacks, *self._positions]

    def __call__(self, inputs: Flat) -> Flat:
        body = self._op.params.body
        values = body.values(calls.nodes_of(inputs))
        first = len(inputs) + len(body.constants)
        self._positions |= {node: at for at, node in enumerate(values[first:], first)}
        return [calls.array_of(values[at]) for at in body.results]

    def _residuals(self, trace: Trace, outputs: list[Node]) -> list[Node]:
        """The forward values that `outputs` read. Views, and what rules derive, are made again."""
        varying = dependents(trace, self._varying, outputs).union(self._varying)
        saved, seen, stack = list[Node](), set[Node](), list(outputs)
        slices: dict[Node, list[Node]] = {}  # by what they are cut from
        while stack or slices:
            if not stack:
                whole, parts = slices.popitem()
                covered = 2 * sum(map(_size, parts)) >= _size(whole)
                if covered or whole in seen or _shown(whole) in self.stacks:
                    stack.append(whole)
                else:
                    saved += parts
            elif (node := stack.pop()) not in seen:
                seen.add(node)
                if node not in varying or node not in self._positions:
                    stack += node.operands if is_new(trace, node) else ()
                elif node.primitive is SLICE:
                    slices.setdefault(node.operands[0], []).append(node)
                elif node.likes or Kind.IDENTITY <= node.primitive.kind <= Kind.REINTERPRET:
                    stack += node.operands
                else:
                    saved.append(node)
        return saved

    def save_for(self, outputs: Sequence[array]) -> None:
        """Have the forward loop stack what those read of it."""
        p, forward = self._op.params, calls.node_of(self._op.out[0]).operands[0]
        saved = self._residuals(self._loop.trace, calls.nodes_of(outputs))
        results = p.body.results
        new = [node for node in saved if self._positions[node] not in results[p.carries :]]
        if new:
            results += [self._positions[node] for node in new]
            likes = [calls.like((p.length, *node.dims), node.dtype, forward.stream) for node in new]
            forward.extend(p._replace(body=p.body.with_results(results)), likes)
        stacks = calls.outputs_of(forward)
        for node in saved:
            self.stacks[node] = stacks[results.index(self._positions[node], p.carries)]
            self._loop.slice(self.stacks[node], node)

    def factors(self, part: array) -> tuple[array, array] | None:
        """For a matrix's cotangent `a.T @ g`, the stack of `a` and `g`, if that is worth stacking.

        One matmul after the loop then takes the place of a thin one and a sum in each step.
        """
        node = calls.node_of(part)
        if node.primitive is not MATMUL or part.ndim != 2:
            return None
        left, g = node.operands
        if left.primitive is not TRANSPOSE or _shown(left.operands[0]) not in self.stacks:
            return None
        if _size(left) + _size(g) > part.size or _size(g) > sum(map(_size, self.stacks)):
            return None
        return self.stacks[_shown(left.operands[0])], calls.array_of(_shown(g))


def _active(op: Operation, cotangents: Flat) -> list[int]:
    """The body's arguments that get a cotangent."""
    p, flow = op.params, Flow(op.params, derivative=True)
    wanted = {i for i, g in enumerate(cotangents) if g is not None}
    given = {i for i, flag in enumerate(op.active) if flag and i not in p.tokens}
    active, _ = flow.forward(given, set(needed_results(p.body, p.carries, tuple(wanted))))
    return sorted(flow.backward(active, wanted) | {i for i in wanted & active if i < p.carries})


def vjp(op: Operation, cotangents: Flat) -> Flat:
    p, active = op.params, _active(op, cotangents)
    if not active:
        return [None] * len(op.inputs)
    if p.length is None:
        raise ValueError(
            "[grad] Reverse mode cannot pass through while_loop, whose number of steps is not "
            "known. Use scan with a fixed length, forward mode, or stop_gradient."
        )
    carried = [i for i in active if i < p.carries]
    with building() as loop:
        step, given = _Step(loop, op), list(cotangents)
        for i, g in enumerate(cotangents):
            if i in carried:
                given[i] = loop.carry(m.zeros_like(op.out[i]) if g is None else g)
            else:
                given[i] = None if g is None or i < p.carries else loop.slice(g)
        parts = reverse.through(
            step, step.inputs, [i in active for i in range(len(op.inputs))], given
        )
        found = {i: g for i, g in enumerate(parts) if g is not None}
        step.save_for([*found.values(), *effects.outstanding()])
        carries = {i: found.pop(i) if i in found else m.zeros_like(given[i]) for i in carried}
        ys = {i: g for i, g in found.items() if i < p.carries + p.scanned}
        lefts, sums, firsts = {}, dict[int, list[array]](), dict[Hashable, int]()
        for i in sorted(found.keys() - ys.keys()):
            if factors := step.factors(found[i]):
                lefts[i], ys[i] = factors
            else:
                sums.setdefault(firsts.setdefault(_identity(op.inputs[i]), i), []).append(found[i])
        for i, terms in sums.items():
            # A sum of 16-bit floats rounds once.
            carries[i] = sum(terms, loop.carry(widened(m.zeros_like(terms[0]))))
        distinct = list(dict.fromkeys(calls.nodes_of(list(ys.values()))))
        loop.record([*carries.values()], [*map(calls.array_of, distinct)], p.length, not p.reverse)
    last, stacks = loop.outputs()
    known = dict(zip(carries, last, strict=True))
    known |= {i: stacks[distinct.index(calls.node_of(y))] for i, y in ys.items()}
    for i, left in lefts.items():
        rows, columns = op.inputs[i].shape
        flat = left.reshape(-1, rows), op.inputs[i], known[i].reshape(-1, columns)
        known[i] = matmul_vjp(*flat)[1]
    return [known.get(i) for i in range(len(op.inputs))]
