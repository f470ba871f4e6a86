"""Reverse mode: cotangents from the outputs back to the arguments.

Inside, a cotangent g pairs with a tangent t as Re(g t), so that the rules of holomorphic operations
need no conjugates. `pull_back` takes and gives the conjugates, which are the directions of ascent.
"""

cimport cython
from libc.stdint cimport uint64_t

from nuvec.core.device cimport current_stream
from nuvec.core.node cimport Node, Trace, named, reserve_serials
from nuvec.core.primitive cimport Kind, Primitive
from nuvec.frontend.array cimport array, wrap
from nuvec.schedule.axes cimport same_dims
from nuvec.transforms.recompute cimport Recomputed
from nuvec.transforms.remembered cimport remembered

import functools

from nuvec import ops as m
from nuvec.core.builtin import OUTPUT, SLICE
from nuvec.frontend.calls import nodes_of, outputs_of, tracer
from nuvec.ops.common import on
from nuvec.ops.primitive import Operation, Total
from nuvec.ops.slices import from_slices
from nuvec.transforms.cotangents import accumulated, settled
from nuvec.transforms.tape import as_list, between, blaming

# Each `Total` rounds the sum so far, so only that many follow each other.
cdef int MOST_TOTALS = 3


def conjugates(values):
    return [m.conj(g) if g is not None and g.dtype.kind == "c" else g for g in values]


cpdef fit(array g, Node like):
    """A cotangent summed over the axes along which `like` was broadcast, in the dtype of `like`."""
    cdef Node node = g.node
    cdef int axis, lead = node.ndim - like.ndim
    node.shape_was_read()
    if not same_dims(node, like):
        axes = [axis for axis in range(node.ndim)
                if node.shape[axis] != (1 if axis < lead else like.shape[axis - lead])]
        g = m.sum(g, axes).reshape(like.dims)
    return wrap(g.node) if g.node.dtype is like.dtype else g.astype(like.dtype)


def through(function, inputs, wanted, cotangents):
    """The cotangents of the `wanted` inputs, by running `function` on them."""
    with Trace() as trace:
        inputs = [
            tracer(trace, a) if needed else a for a, needed in zip(inputs, wanted, strict=True)]
        chosen = [(<array>a).node for a, needed in zip(inputs, wanted, strict=True) if needed]
        pairs = pairs_of(function(inputs), cotangents)
        steps = between(trace, chosen, [out for out, _ in pairs], True)
        found = iter(propagate(steps, chosen, pairs))
    return [next(found) if needed else None for needed in wanted]


def _through_other_rules(Primitive primitive, op, list cotangents):
    """The cotangents of the sources of an operation that has no `vjp`."""
    if primitive.jvp:
        zeros = [
            m.zeros_like(a) if flag else None for a, flag in zip(op.inputs, op.active, strict=True)]
        return through(as_list(lambda *t: primitive.jvp(op, t)), zeros, op.active, cotangents)
    composed = as_list(functools.partial(primitive.composed, op.params))
    return through(composed, list(op.inputs), op.active, cotangents)


@cython.final
cdef class Cotangents:
    """The sums so far, of the nodes that are `active`."""

    cdef set active
    cdef dict totals  # with several outputs, a dict by their positions
    # The cotangents of a node's slices wait for each other, since they may join into its own.
    cdef dict slices
    cdef dict replaced  # how often a rule has given a `Total`
    cdef uint64_t first_serial

    def __cinit__(self, set active):
        self.active, self.totals, self.slices = active, {}, {}
        self.replaced, self.first_serial = {}, reserve_serials(0)

    cdef object earlier(self, Node node):
        """The sum so far, if a rule built it: how the caller's was made must not change a bit."""
        total = self.totals.get(node)
        is_built = isinstance(total, array) and (<array>total).node.serial >= self.first_serial
        return total if is_built and self.replaced.get(node, 0) < MOST_TOTALS else None

    cdef int add(self, Node node, array g) except -1:
        if g is not None and node in self.active:
            fitted, total = fit(g, node), self.totals.get(node)
            self.totals[node] = fitted if total is None else accumulated(total, fitted)
        return 0

    cdef object take(self, Node node):
        """The cotangent of a node whose consumers are done: None, an array or a list."""
        if node in self.slices:
            with on(node.stream):
                self.add(node, from_slices(wrap(node), self.slices.pop(node)))
        total = self.totals.pop(node, None)
        if isinstance(total, dict):
            return [total.get(position) for position in range(len(node.likes or ()))]
        return total if total is None or isinstance(total, array) else settled(total)

    cdef int step(self, Node node, list sources, g, Recomputed values) except -1:
        """Adds to the cotangents of its sources."""
        cdef Primitive primitive = node.primitive
        if primitive.kind == Kind.ELEMENTWISE:
            inputs, out = values.inputs_of(node), values.value_of(node)
        else:
            inputs, out = [outputs_of(source) for source in sources], outputs_of(node)
        active = [source in self.active for source in sources]
        op = named(Operation, (inputs, out, node.params, active, self.earlier(sources[0])))
        if primitive.vjp is not None:
            parts = primitive.vjp(op, g)
        else:
            parts = _through_other_rules(primitive, op, g if isinstance(g, list) else [g])
        for source, part in zip(sources, parts, strict=True):
            if type(part) is Total:
                self.totals[source] = part.value
                self.replaced[source] = self.replaced.get(source, 0) + 1
            else:
                self.add(source, part)
        return 0


cdef list pairs_of(outputs, cotangents):
    return [(out, g) for out, g in zip(outputs, cotangents, strict=True)
            if out is not None and g is not None]


cdef list propagate(dict steps, list arguments, list pairs):
    """`pairs` has each output with its cotangent."""
    cdef Node node
    cdef Recomputed values = Recomputed(steps, [(<array>out).node for out, _ in pairs])
    cdef Cotangents sums = Cotangents({*arguments, *steps})
    for out, g in pairs:
        sums.add((<array>out).node, g)
    for node, sources in blaming(reversed(steps.items()), True):
        if (g := sums.take(node)) is None:
            continue
        if node.primitive is OUTPUT:
            sums.totals.setdefault(sources[0], {})[node.position] = g
        elif node.primitive is SLICE:
            sums.slices.setdefault(sources[0], []).append((node.params, g))
        elif node.stream is current_stream():
            sums.step(node, sources, g, values)
        else:
            with on(node.stream):
                sums.step(node, sources, g, values)
    return [sums.take(node) for node in arguments]


def pull_back(Trace trace not None, list arguments, outputs, cotangents):
    """The cotangents of the `arguments` of `trace`."""
    pairs = pairs_of(outputs, conjugates(cotangents))
    outputs, cotangents = [out for out, _ in pairs], [g for _, g in pairs]
    steps = between(trace, arguments, outputs, True)

    def derive():
        found = zip(arguments, conjugates(propagate(steps, arguments, pairs)), strict=True)
        return nodes_of([m.zeros(node.dims, node.dtype) if g is None else g for node, g in found])

    return [wrap(<Node>node) for node in remembered(
        derive, steps, arguments, nodes_of(outputs), nodes_of(cotangents))]
