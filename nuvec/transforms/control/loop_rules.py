"""A loop in forward mode, over a batch, and from a file."""

import functools
from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core.dtype import bool_
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.primitive import Batch, Operation, spread
from nuvec.transforms import forward
from nuvec.transforms.control.branches import for_lanes, selected
from nuvec.transforms.control.loop_gradient import vjp
from nuvec.transforms.control.loops import LOOP, Builder, Flow, Loop, building
from nuvec.transforms.control.recording import result_types, type_of
from nuvec.transforms.tape import Flat
from nuvec.transforms.vmap import batched


def _entered(loop: Builder, p: Loop, inputs: Sequence[array | None], prints: bool = True) -> Flat:
    """What a step is given of the inputs. None stays None."""

    def entered(i: int, a: array) -> array:
        if i in p.tokens and not prints:
            return loop.carry(m.zeros_like(a))
        if i < p.carries:
            return loop.carry(a, i in p.tokens)
        return loop.slice(a) if i < p.carries + p.scanned else a

    return [a if a is None else entered(i, a) for i, a in enumerate(inputs)]


def _jvp(op: Operation, tangents: Flat) -> Flat:
    """A second loop, which computes the values again beside their tangents."""
    p, count = op.params, len(op.out)
    given = {i for i, t in enumerate(tangents) if t is not None and i not in p.tokens}
    active, reached = Flow(p, derivative=True).forward(given, set(range(count)))
    carried = sorted(i for i in active if i < p.carries)
    stacked = sorted(i for i in reached if i >= p.carries)
    tangents = [
        None if i not in active else m.zeros_like(a) if t is None else t
        for i, (a, t) in enumerate(zip(op.inputs, tangents, strict=True))
    ]
    values: Flat = []

    def step(inputs: Flat) -> Flat:
        values.extend(calls.inline(p.body, inputs))
        return values

    with building() as loop:
        inputs = _entered(loop, p, op.inputs, prints=False)
        found = forward.through(step, inputs, _entered(loop, p, tangents))
        found = [m.zeros_like(a) if t is None else t for a, t in zip(values, found, strict=True)]
        carries = values[: p.carries] + [found[i] for i in carried]
        loop.record(carries, [found[i] for i in stacked], p.length, p.reverse)
    last, stacks = loop.outputs()
    known = dict(zip(carried + stacked, last[p.carries :] + stacks, strict=True))
    return [known.get(i) for i in range(count)]


def _until_all_end(b: Batch) -> Flat:
    """A loop that some examples leave before others. They then keep their carries."""
    p = b.params
    inputs, flags = b.spread()[: p.carries] + b.inputs[p.carries :], b.flags[p.carries :]
    with building() as loop:
        loop.carry(inputs[0].any())
        given = _entered(loop, p, inputs)
        found = for_lanes(p.body, p.tokens, given, [True] * p.carries + flags, given[0])
        carries = selected(given[0], found, given[: p.carries])
        loop.record([carries[0].any(), *carries], [], None)
    return loop.outputs()[0][1:]


def _batch(b: Batch) -> Flat:
    p, given = b.params, {i for i, flag in enumerate(b.flags) if flag}
    mapped, _ = Flow(p, derivative=False).forward(given, set(range(p.carries)))
    if p.length is None and 0 in mapped:
        return _until_all_end(b)
    inputs = list(b.inputs)
    for i in mapped:
        if i < p.carries:
            inputs[i] = spread(inputs[i], b.flags[i], b.size)
        elif i < p.carries + p.scanned:
            inputs[i] = m.swapaxes(inputs[i], 0, 1)
    flags = [i in mapped for i in range(len(inputs))]
    with building() as loop:
        step = functools.partial(calls.inline, p.body)
        found = batched(step, _entered(loop, p, inputs), flags, b.size)
        carries = [
            spread(a, flag, b.size) if flags[i] else a
            for i, (a, flag) in enumerate(found[: p.carries])
        ]
        loop.record(carries, [a for a, _ in found[p.carries :]], p.length, p.reverse)
    last, stacks = loop.outputs()
    return [spread(a, flag, b.size) for a, flag in zip(last, flags, strict=False)] + [
        m.swapaxes(a, 0, 1) if flag else spread(a, False, b.size)
        for a, (_, flag) in zip(stacks, found[p.carries :], strict=True)
    ]


def _fits(p: Loop, inputs: Sequence[array]) -> bool:
    types, results, end = list(p.body.types), result_types(p.body), p.carries + p.scanned
    if not (0 <= p.carries <= end <= len(types) and types[: p.carries] == results[: p.carries]):
        return False
    flags = [*p.tokens, *[0] * (p.length is None)]
    if not all(0 <= i < p.carries and types[i][1] is bool_ for i in flags):
        return False
    if p.length is None:
        fits = end == p.carries == len(results) and types[0][0] == ()
    else:
        fits = p.length >= 0
        types[p.carries : end] = [((p.length, *dims), t) for dims, t in types[p.carries : end]]
    return fits and types == list(map(type_of, inputs))


def _rebuild(p: Loop, *inputs: array) -> Flat:
    if not _fits(p, inputs):
        raise ValueError(f"[Loop] The inputs do not fit a body that takes {p.body.types}.")
    with building() as loop:
        found = calls.inline(p.body, _entered(loop, p, inputs))
        loop.record(found[: p.carries], found[p.carries :], p.length, p.reverse)
    last, stacks = loop.outputs()
    return last + stacks


LOOP.define(vjp=vjp, jvp=_jvp, batch=_batch, rebuild=_rebuild)
