"""A head's RMS norm, its rotary embedding and its write to a KV cache, as one kernel on a GPU.

The last node of such a chain runs those before it, which are *postponed* and never stored.
"""

from libc.stdint cimport int64_t

from nuvec.core.node cimport leaf_like, named
from nuvec.core.primitive cimport Kind
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.defer cimport POSTPONED
from nuvec.schedule.emit cimport (
    alias,
    backend_for,
    emit_view,
    fresh,
    nbytes,
    settle,
    take_strides,
    updated,
)
from nuvec.schedule.lower cimport kernel_plan
from nuvec.schedule.order cimport lay_out, window

from nuvec.lowering.rows import LARGE_ROTATION, FusedRotary

cdef int64_t LARGE = LARGE_ROTATION


cdef inline bint only_feeds(Node source, Node reader, int kind) noexcept:
    return (not source.evaluated and source.primitive.kind == kind and source.consumers == 1
            and not source.handles and source.stream is reader.stream and source.size)


cdef int postpone_input(Node node) except -1:
    """Of a kernel or an assignment, once the nodes are ordered."""
    cdef Node source, view
    if not backend_for(node).fuses_norms:
        return 0
    if node.primitive.kind == Kind.ASSIGN:
        source = node.input(1)
        if (node.pinned and only_feeds(source, node, Kind.KERNEL)
                and source.primitive.name == "RoPE"):
            source.group = POSTPONED
    elif node.primitive.name == "RoPE":
        source = view = node.input(0)
        if only_feeds(view, node, Kind.TRANSPOSE) and view.params.axes[-1] == view.ndim - 1:
            source = view.input(0)
        if (only_feeds(source, node, Kind.KERNEL) and source.primitive.name == "RMSNorm"
                and source.size < LARGE):
            source.group = view.group = POSTPONED
    return 0


cdef Node before_norm(Node norm, Node view):
    """A stand-in for the norm's input, with the axes of `view`, which may be the norm itself."""
    cdef Node source = norm.input(0)
    take_strides(norm, source)
    if view is not norm:
        lay_out(view)
    cdef Node found = leaf_like(view)
    take_strides(found, view)
    emit_view(found, source)
    return found


cdef int emit_rotation(Sink sink, Node last) except -1:
    """`last` has a postponed input. All else that the chain reads is stored."""
    cdef Backend backend = backend_for(last)
    cdef bint assigns = last.primitive.kind == Kind.ASSIGN
    cdef Node rope = last.input(1) if assigns else last, norm = rope.input(0), target, part
    cdef list slots = rope.operands
    norm_params = None
    lay_out(last)
    if norm.group == POSTPONED:
        norm = norm.input(0) if norm.primitive.kind == Kind.TRANSPOSE else norm
        slots[0], norm_params = before_norm(norm, rope.input(0)), norm.params
        if norm.arity > 1:
            slots.append(norm.input(1))
    target = part = updated(sink, backend, last) if assigns else fresh(sink, backend, last, last)
    if assigns:
        part = alias(rope, target.storage)
        window(target, part, last.params)
    slots.append(part)
    params = named(FusedRotary, (rope.params, norm_params, assigns))
    cdef Plan plan = kernel_plan(backend, rope, params, slots, len(slots) - 1)
    sink.submit(backend, plan, slots, 2 * nbytes(rope))
    backend.drop_stale_copy(target.storage)
    settle(last, target.storage)
    return 0
