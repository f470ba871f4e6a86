"""The primitive of `cond`. Its derivatives are branches too, which compute the values again."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import bool_
from nuvec.core.graph import Graph
from nuvec.core.node import Trace
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.primitive import Batch, Operation, spread
from nuvec.transforms import effects, forward, reverse
from nuvec.transforms.control.recording import is_new, placeholder, result_types, type_of, walk
from nuvec.transforms.tape import Flat
from nuvec.transforms.vmap import over_batch


class Cond(NamedTuple):
    """Both graphs take the inputs after the predicate."""

    if_true: Graph
    if_false: Graph
    tokens: int  # how many of those come first, and say whether to print


def branch(
    predicate: array,
    side: Callable[[Trace, bool, Flat], Flat],
    tokens: Sequence[array] = (),
    agree: Callable[[Flat, Flat], tuple[Flat, Flat]] = lambda *sides: (sides[0], sides[1]),
) -> Flat:
    """The results of `side(trace, taken, tokens)`. None means zero, and stays if both give it.

    All that a side builds is part of it, also from captured arrays alone. So it is not computed,
    and has no derivative, unless that side is taken.
    """
    with Trace() as trace, effects.Scope(trace) as scope:
        given, sides, printed = [placeholder(trace, type_of(a)) for a in tokens], [], []
        for taken in (True, False):
            scope.given_back = []
            sides.append(side(trace, taken, list(given)))
            printed.append(scope.results())
        pairs = list(zip(*agree(*sides), strict=True))
        kept = [i for i, (a, b) in enumerate(pairs) if a is not None or b is not None]
        results = [
            [m.zeros_like(pairs[i][1 - n]) if pairs[i][n] is None else pairs[i][n] for i in kept]
            + (printed[n] or scope.tokens)
            for n in (0, 1)
        ]
        outputs, own = list(map(calls.nodes_of, results)), calls.nodes_of(given + scope.tokens)
        walks = [walk(nodes, functools.partial(is_new, trace)) for nodes in outputs]
        captured = [node for node in dict.fromkeys(walks[0][1] + walks[1][1]) if node not in own]
        graphs = [Graph(own + captured, walks[n][0], outputs[n]) for n in (0, 1)]
    inputs = [predicate, *tokens, *(effects.token() for _ in scope.tokens)]
    params, types = Cond(graphs[0], graphs[1], len(own)), list(map(type_of, results[0]))
    found = calls.make(COND, [*inputs, *map(calls.array_of, captured)], params, types)
    if scope.tokens:
        effects.complete(found.pop())
    known = dict(zip(kept, found, strict=True))
    return [known.get(i) for i in range(len(pairs))]


def _derived(op: Operation, mode: Callable[..., Flat], *vectors: Sequence[object]) -> Flat:
    p, (predicate, *inputs) = op.params, op.inputs
    inputs[: p.tokens] = map(m.zeros_like, inputs[: p.tokens])

    def side(trace: Trace, taken: bool, tokens: Flat) -> Flat:
        graph = p.if_true if taken else p.if_false
        return mode(functools.partial(calls.inline, graph), inputs, *vectors)

    return branch(predicate, side)


def _along(mask: array, a: array) -> array:
    return mask.reshape(len(mask), *[1] * (a.ndim - 1))


def selected(mask: array, if_true: Flat, if_false: Flat) -> Flat:
    return [m.where(_along(mask, a), a, b) for a, b in zip(if_true, if_false, strict=True)]


def _can_fail(graph: Graph) -> bool:
    """Or print, or run for ever."""
    return any(step.primitive.fallible for step, _ in graph.listing())


def for_lanes(
    graph: Graph,
    tokens: Sequence[int],
    inputs: Flat,
    flags: Sequence[bool],
    mask: array,
    borrow: bool = False,
) -> Flat:
    """The results for a batch, of which only the examples under `mask` matter.

    Where the others could do harm, they borrow the inputs of the first of those.
    """
    inputs, flags, size = list(inputs), list(flags), len(mask)
    lane = m.argmax(mask) if size and (borrow or _can_fail(graph)) else None
    for i, a in enumerate(inputs):
        if i in tokens:
            a, flags[i] = spread(a, flags[i], size), True
            inputs[i] = a & _along(mask, a)
        elif flags[i] and lane is not None:
            inputs[i] = m.where(_along(mask, a), a, m.stop_gradient(a)[lane])
    return over_batch(functools.partial(calls.inline, graph), inputs, flags, size)


def _side_for_lanes(b: Batch, graph: Graph, mask: array) -> Flat:
    """Zero times an infinite slope is NaN, so no cotangent may come from the other examples."""
    inputs, flags, count, some = b.inputs[1:], b.flags[1:], b.params.tokens, mask.any()
    used = graph.sources(range(len(graph.results)))
    guarded = [i for i in used if calls.is_traced(inputs[i]) and inputs[i].dtype.kind in "fc"]
    for i in guarded:
        a = inputs[i]
        inputs[i] = m.where(_along(mask, a) if flags[i] else some, a, m.stop_gradient(a))
    # What all examples share gets the sum of their cotangents.
    borrow = not all(flags[i] for i in guarded)

    def side(trace: Trace | None, taken: bool, tokens: Flat) -> Flat:
        if not taken:
            return [None] * len(graph.results)
        return for_lanes(graph, range(count), tokens + inputs[count:], flags, mask, borrow)

    if _can_fail(graph):
        return branch(some, side, inputs[:count])
    return side(None, True, inputs[:count])


def _batch(b: Batch) -> Flat:
    p, (predicate, *inputs) = b.params, b.inputs
    if b.flags[0]:
        sides = _side_for_lanes(b, p.if_true, predicate), _side_for_lanes(b, p.if_false, ~predicate)
        return selected(predicate, *sides)

    def side(trace: Trace, taken: bool, tokens: Flat) -> Flat:
        function = functools.partial(calls.inline, p.if_true if taken else p.if_false)
        return over_batch(function, tokens + inputs[p.tokens :], b.flags[1:], b.size)

    return branch(predicate, side, inputs[: p.tokens])


def _rebuild(p: Cond, predicate: array, *inputs: array) -> Flat:
    if not (
        type_of(predicate) == ((), bool_)
        and p.if_true.types == p.if_false.types == list(map(type_of, inputs))
        and result_types(p.if_true) == result_types(p.if_false)
        and [a.dtype for a in inputs[: p.tokens]] == [bool_] * min(p.tokens, len(inputs) + 1)
    ):
        raise ValueError(f"[Cond] The inputs do not fit branches that take {p.if_true.types}.")

    def side(trace: Trace, taken: bool, tokens: Flat) -> Flat:
        return calls.inline(p.if_true if taken else p.if_false, [*tokens, *inputs[p.tokens :]])

    return branch(predicate, side, inputs[: p.tokens])


COND = Primitive(
    "Cond",
    Kind.CONTROL,
    Cond,
    fallible=True,
    vjp=lambda op, g: [None, *_derived(op, reverse.through, op.active[1:], g)],
    jvp=lambda op, tangents: _derived(op, forward.through, tangents[1:]),
    batch=_batch,
    rebuild=_rebuild,
)
