"""One plan for a group, or for a scatter, with the deferred nodes that it reads."""

from libc.stdint cimport uint64_t

from nuvec.core.primitive cimport Kind
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.defer cimport NOT_DEFERRED, deferred_under, is_deferred
from nuvec.schedule.emit cimport (
    alias,
    backend_for,
    copy_around,
    emit_view,
    fresh,
    is_private,
    nbytes,
    settle,
    updated,
)
from nuvec.schedule.lower cimport group_plan, scatter_plan
from nuvec.schedule.order cimport window

cdef uint64_t numberings = 0
cdef list NO_NODES = []


cdef list number_values(list deferred, list members):
    """Number the inputs, which it returns, then the deferred nodes, and then the members."""
    global numberings
    cdef list inputs = [], nodes = deferred + members if deferred else members
    cdef Node node, source
    cdef int i, number, first = len(deferred)
    numberings += 1
    for node in nodes:
        node.numbered, node.reads = numberings, 0
    for node in nodes:
        for i in range(node.arity):
            source = node.input(i)
            if source.numbered != numberings:
                source.numbered, source.number, source.reads = numberings, len(inputs), 0
                inputs.append(source)
    for number in reversed(range(len(nodes))):
        node = nodes[number]
        node.number = len(inputs) + number
        if number >= first or node.reads == node.consumers:
            for i in range(node.arity):
                source = node.input(i)
                source.reads += 1
    return inputs


cdef Storage donation(Backend backend, Node target, tuple allowed, list inputs, list taken):
    cdef Node source
    cdef int slot
    for slot in allowed:
        source = inputs[slot]
        if (is_private(backend, source, source.reads) and source.offset == 0
                and source.storage.nbytes == nbytes(target) and source.storage not in taken):
            return source.storage
    return None


cdef inline bint is_wanted(Node node) noexcept:
    return node.handles or node.consumers > node.fused_uses


cdef int emit_group(Sink sink, list members, Node whole) except -1:
    """`whole` is any node that is not reduced."""
    cdef Node source, node = members[0]
    cdef Backend backend = backend_for(node)
    cdef list outputs = [], views = NO_NODES, storages = []
    cdef bint donating = True, reads_deferred = False
    cdef int i
    for node in reversed(members):
        node.group = NOT_DEFERRED
        donating &= not node.traced()
        for i in range(node.arity):
            reads_deferred |= is_deferred(node.input(i))
        if is_wanted(node) and node.primitive.kind < Kind.IDENTITY:
            outputs.append(node)
        elif is_wanted(node):
            # A view that is seen outside stays one, and so its input is wanted.
            source = node.input(0)
            source.fused_uses -= 1
            views = [node, *views]
    if not outputs:
        return 0
    outputs.reverse()
    for node in outputs if whole.size >> 39 else NO_NODES:
        sink.storage(backend, node, nbytes(node))  # its MemoryError says more than a planner could

    cdef list deferred = deferred_under(members) if reads_deferred else NO_NODES
    cdef list inputs = number_values(deferred, members), slots = list(inputs)
    cdef Plan plan = group_plan(backend, inputs, deferred, members, outputs, whole)
    cdef Storage storage
    for i in range(len(outputs)):
        node = outputs[i]
        storage = donation(backend, node, plan.donors[i], inputs, storages) if donating else None
        storages.append(sink.storage(backend, node, nbytes(node)) if storage is None else storage)
        slots.append(alias(node, storages[i]))
    sink.submit(backend, plan, slots, whole.size * (len(slots) * 4 + len(members)))
    for i in range(len(outputs)):
        backend.drop_stale_copy(storages[i])
        settle(outputs[i], storages[i])
    for node in views:
        emit_view(node, node.input(0))
    return 0


cdef int emit_into_window(Sink sink, list members, Node node) except -1:
    """An assignment, of which the last member is the part. The rest is copied around that."""
    cdef Backend backend = backend_for(node)
    cdef Node member, part = members[-1], target = fresh(sink, backend, node, node)
    cdef Node place = alias(part, target.storage)
    cdef list deferred = deferred_under(members), inputs = number_values(deferred, members)
    for member in members:
        member.group = NOT_DEFERRED
    window(target, place, node.params)
    place.number = part.number
    cdef Plan plan = group_plan(backend, inputs, deferred, members, [place], part)
    sink.submit(backend, plan, [*inputs, place], part.size * (len(inputs) * 4 + len(members)))
    copy_around(sink, backend, node.input(0), target, part, node.params.starts)
    settle(node, target.storage)
    return 0


cdef int emit_scatter(Sink sink, Node node) except -1:
    """One whose updates are deferred."""
    cdef Backend backend = backend_for(node)
    cdef Node target = updated(sink, backend, node), indices = node.input(1)
    cdef list deferred = deferred_under([node]), inputs = number_values(deferred, NO_NODES)
    cdef Plan plan = scatter_plan(backend, node, inputs, deferred, target)
    sink.submit(backend, plan, [*inputs, indices, target], 3 * nbytes(node.input(2)))
    backend.drop_stale_copy(target.storage)
    settle(node, target.storage)
    return 0
