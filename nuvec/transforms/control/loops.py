"""The primitive of `scan` and `while_loop`, and how one is built."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import uint32
from nuvec.core.graph import Graph
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops import random, random_state
from nuvec.transforms import effects, tape
from nuvec.transforms.control.recording import dependents, placeholder, type_of, walk
from nuvec.transforms.tape import Flat


class Loop(NamedTuple):
    """Its inputs are carries, scanned arrays and the rest. Its outputs start with the carries."""

    body: Graph
    carries: int
    scanned: int
    length: int | None  # None: as long as the first carry is true
    reverse: bool
    tokens: tuple[int, ...]  # the carries that say whether to print


LOOP = Primitive("Loop", Kind.CONTROL, Loop, fallible=True)


class Builder:
    """A loop whose body is being traced. What no step can change is computed once, outside it."""

    def __init__(self, trace: Trace, scope: effects.Scope) -> None:
        self.trace, self._scope = trace, scope
        self._carries: dict[Node, array] = {}  # with their first values
        self._slices: dict[Node, array] = {}  # with the arrays that they are slices of
        self._tokens: list[int] = []
        self._key = placeholder(trace, ((2,), uint32))

    def carry(self, first: array, is_token: bool = False) -> array:
        self._tokens += [len(self._carries)] * is_token
        made = placeholder(self.trace, type_of(first))
        self._carries[calls.node_of(made)] = first
        return made

    def slice(self, whole: array, node: Node | None = None) -> array:
        """A slice of `whole` for each step: a new argument, or in the place of `node`."""
        node = node or calls.node_of(placeholder(self.trace, (whole.shape[1:], whole.dtype)))
        self._slices[node] = whole
        return calls.array_of(node)

    def record(self, carries: Flat, ys: Flat, length: int | None, reverse: bool = False) -> None:
        """Give it the results of a step."""
        self._count, key = len(carries), calls.node_of(self._key)
        tokens, next_key = calls.nodes_of(self._scope.tokens), random_state.state[0]
        given = [*self._carries, *tokens]
        results = calls.nodes_of([*carries, *self._scope.results()])
        outputs = [*results, *calls.nodes_of([next_key, *ys])]
        inside = dependents(self.trace, [*given, key, *self._slices], outputs)
        self._draws = key in walk(results + calls.nodes_of(ys), inside.__contains__)[1]
        if self._draws:
            given.append(key)
        else:
            del outputs[len(results)]
        self._tokens += [self._count] * len(tokens)
        steps, read = walk(outputs, inside.__contains__)
        slices = [node for node in read if node in self._slices]
        captured = [node for node in read if node not in self._slices and node not in given]
        self._others = [*map(self._slices.__getitem__, slices), *map(calls.array_of, captured)]
        body = Graph(given + slices + captured, steps, outputs)
        self._params = Loop(body, len(given), len(slices), length, reverse, tuple(self._tokens))
        self._stacks = [((length or 0, *y.shape), y.dtype) for y in ys]

    def outputs(self) -> tuple[list[array], list[array]]:
        """After the trace: the last carries, and the stacked results."""
        carries, p = list(self._carries.values()), self._params
        if p.length == 0 or not (carries or self._stacks or self._scope.tokens):
            return [array(a) for a in carries], [m.zeros(*kind) for kind in self._stacks]
        carries += [effects.token() for _ in self._scope.tokens]
        if self._draws:
            # A key of its own, so that the global one does not come to depend on the loop.
            with random_state.lock:
                random_state.state[0], key = random.split(random_state.state[0])
            carries.append(key)
        found = calls.make(LOOP, carries + self._others, p, [*map(type_of, carries), *self._stacks])
        if self._scope.tokens:
            effects.complete(found[self._count])
        return found[: self._count], found[p.carries :]


@contextlib.contextmanager
def building() -> Iterator[Builder]:
    with Trace() as trace, effects.Scope(trace) as scope:
        builder = Builder(trace, scope)
        with random_state.private(array(builder._key)):
            yield builder


class Flow:
    """Which of a body's results a derivative, or else a batch axis, reaches from its arguments."""

    def __init__(self, p: Loop, derivative: bool) -> None:
        self._body, self._carries, self._derivative = p.body, p.carries, derivative

    def _between(self, arguments: set[int], results: set[int]) -> tuple[set[int], set[int]]:
        """Those of each that are connected to one of the others."""
        with Trace() as trace:
            given = [placeholder(trace, kind) for kind in self._body.types]
            outputs, nodes = calls.inline(self._body, given), calls.nodes_of(given)
            starts, ends = {nodes[i] for i in arguments}, [outputs[i] for i in results]
            steps = tape.between(trace, starts, ends, self._derivative)
        read = set(calls.nodes_of(ends)).union(*steps.values())
        reached = {i for i in results if (n := calls.node_of(outputs[i])) in steps or n in starts}
        return {i for i in arguments if nodes[i] in read}, reached

    def forward(self, arguments: set[int], results: set[int]) -> tuple[set[int], set[int]]:
        """The arguments with the carries that they reach in any step, and the results reached."""
        while True:
            reached = self._between(arguments, results)[1]
            if not (more := {i for i in reached if i < self._carries} - arguments):
                return arguments, reached
            arguments = arguments | more

    def backward(self, arguments: set[int], results: set[int]) -> set[int]:
        """Those of the arguments that reach the results, in any number of steps."""
        while True:
            read = self._between(arguments, results)[0]
            if not (more := {i for i in read if i < self._carries} - results):
                return read
            results = results | more
