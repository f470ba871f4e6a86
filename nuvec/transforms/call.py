"""A function that transforms treat as one operation, perhaps with rules of its own.

The inputs of its node are the function's results, which its outputs show, and then its arguments.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.core.graph import Graph
from nuvec.core.node import Trace
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.primitive import Batch, Operation
from nuvec.transforms import forward, reverse
from nuvec.transforms.tape import Flat
from nuvec.transforms.vmap import over_batch


class Rules(NamedTuple):
    """One that is None is derived by running the body again under the transform."""

    vjp: Callable[[Flat, Flat, Flat], Flat] | None = None  # of inputs, cotangents and outputs
    jvp: Callable[[Flat, Flat], Flat] | None = None  # of inputs and tangents
    # Of inputs and which have a batch axis, at 0. Each result has one.
    vmap: Callable[[Flat, Sequence[bool]], Flat] | None = None


class Call(NamedTuple):
    body: Graph
    rules: Rules


def call(
    function: Callable[[Flat], Flat], inputs: Flat, rules: Callable[[], Rules] = Rules
) -> list[array]:
    """Run `function` and record it, so that running it again draws the same random numbers.

    Its `rules`, asked for after it has run, get the arrays that it captured after the `inputs`.
    """
    inputs = [array(a) for a in inputs]
    with Trace() as trace:
        tracers = [calls.tracer(trace, a) for a in inputs]
        results = function([array(a) for a in tracers])
        body = calls.record(trace, tracers, results)
    inputs += map(calls.array_of, body.lift())
    return calls.make(CALL, results + inputs, Call(body, rules()), calls.nodes_of(results))


def _vjp(op: Operation, cotangents: Flat) -> Flat:
    (body, rules), inputs = op.params, list(op.inputs)
    if rules.vjp is None:
        # Marked as later work, the second run is neither merged with the first nor done early.
        given = [g for g in cotangents if g is not None]
        ready = m.depends(given[0], given[1:])
        later = [
            m.depends(a, ready) if flag else a for a, flag in zip(inputs, op.active, strict=True)
        ]
        return reverse.through(functools.partial(calls.inline, body), later, op.active, cotangents)
    filled = [
        m.zeros_like(out) if g is None else g for g, out in zip(cotangents, op.out, strict=True)
    ]
    found = reverse.conjugates(rules.vjp(inputs, reverse.conjugates(filled), op.out))
    return found + [None] * (len(inputs) - len(found))


def _jvp(op: Operation, tangents: Flat) -> Flat:
    (body, rules), inputs = op.params, list(op.inputs)
    if rules.jvp is None:
        return forward.through(functools.partial(calls.inline, body), inputs, tangents)
    return rules.jvp(inputs, tangents)


def _batch(b: Batch) -> list[array]:
    """The same call over a batch, with its rules for derivatives batched too."""
    (body, rules), flags, count = b.params, b.flags, len(b.flags)

    def function(inputs: Flat) -> Flat:
        if rules.vmap is not None:
            return rules.vmap(inputs, flags)
        return over_batch(functools.partial(calls.inline, body), inputs, flags, b.size)

    def vjp(inputs: Flat, cotangents: Flat, outputs: Flat) -> Flat:
        def one(flat: Flat) -> Flat:
            return rules.vjp(flat[:count], flat[count : -len(outputs)], flat[-len(outputs) :])

        given = inputs[:count] + cotangents + outputs
        parts = over_batch(one, given, flags + [True] * 2 * len(outputs), b.size)
        return [
            g if g is None or flag else m.sum(g, 0) for g, flag in zip(parts, flags, strict=False)
        ]

    def jvp(inputs: Flat, tangents: Flat) -> Flat:
        def one(flat: Flat) -> Flat:
            return rules.jvp(flat[:count], flat[count:])

        return over_batch(one, inputs[:count] + tangents[:count], flags * 2, b.size)

    return call(function, b.inputs, lambda: Rules(rules.vjp and vjp, rules.jvp and jvp))


CALL = Primitive(
    "Call", Kind.CALL, Call, vjp=_vjp, jvp=_jvp, batch=_batch, unexportable="its rules are code"
)


class Body(NamedTuple):
    body: Graph


def _checkpointed(p: Any, *inputs: array) -> list[array]:
    if [(a.shape, a.dtype) for a in inputs] != p.body.types:
        raise ValueError(f"[checkpoint] The inputs do not fit a body that takes {p.body.types}.")
    return call(functools.partial(calls.inline, p.body), list(inputs))


# A call as a file holds it: without its rules, and with its arguments alone as inputs.
CHECKPOINT = Primitive("Checkpoint", params=Body, rebuild=_checkpointed)
