"""One plan for a group of element-wise nodes, or for a region."""

from libc.stdint cimport uint64_t

from nuvec.core.primitive cimport Kind
from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.emit cimport alias, backend_for, can_donate, emit_view, nbytes, settle
from nuvec.schedule.lower cimport group_plan

cdef uint64_t numberings = 0


cdef list number_values(list members):
    """Number the values of a group, its inputs first, and return those."""
    global numberings
    cdef list inputs = []
    cdef Node node, source
    cdef int i, number
    numberings += 1
    for node in members:
        node.numbered = numberings
    for node in members:
        for i in range(node.arity):
            source = node.input(i)
            if source.numbered != numberings:
                source.numbered, source.number, source.reads = numberings, len(inputs), 0
                inputs.append(source)
    for number, node in enumerate(members, len(inputs)):
        node.number, node.group = number, -1
        for i in range(node.arity):
            source = node.input(i)
            source.reads += 1
            source.last_read = number
    return inputs


cdef Storage donation(Backend backend, Node target, list inputs, list taken):
    """The storage of an input that the group has finished reading when it writes `target`."""
    cdef Node source
    for source in inputs:
        if (source.last_read <= target.number and can_donate(backend, source, source.reads, target)
                and source.storage not in taken):
            return source.storage
    return None


cdef inline bint is_wanted(Node node) noexcept:
    return node.handles or node.consumers > node.fused_uses


cdef list wanted_views(list members):
    """Those that are seen outside a region stay views, and make their inputs wanted."""
    cdef list views = []
    cdef Node node, source
    for node in reversed(members):
        if node.primitive.kind > Kind.REDUCTION and is_wanted(node):
            source = node.input(0)
            source.fused_uses -= 1
            views.append(node)
    return views[::-1]


cdef int emit_group(Sink sink, list members, Node whole, dict reduced) except -1:
    """`whole` has the shape that is not reduced, and `reduced` is None without a reduction."""
    cdef Node node = members[0]
    cdef Backend backend = backend_for(node)
    cdef list inputs = number_values(members), outputs = [], storages = []
    views = () if reduced is None else wanted_views(members)
    cdef bint donating = True
    for node in members:
        donating &= not node.traced()
        if node.primitive.kind <= Kind.REDUCTION and is_wanted(node):
            outputs.append(node)
    if not outputs:
        return 0

    cdef Plan plan = None
    cdef Storage storage
    cdef list slots = list(inputs)
    for node in outputs:
        storage = donation(backend, node, inputs, storages) if donating else None
        if storage is not None and reduced is not None:
            plan = plan or group_plan(backend, members, inputs, outputs, whole, reduced)
            storage = storage if len(slots) in plan.written_last else None
        storages.append(sink.storage(backend, node, nbytes(node)) if storage is None else storage)
        slots.append(alias(node, storages[-1]))
    if plan is None:
        plan = group_plan(backend, members, inputs, outputs, whole, reduced)
    sink.submit(backend, plan, slots, whole.size * (len(slots) * 4 + len(members)))
    for node, storage in zip(outputs, storages):
        backend.drop_stale_copy(storage)
        settle(node, storage)
    for node in views:
        emit_view(node, node.input(0))
    return 0
