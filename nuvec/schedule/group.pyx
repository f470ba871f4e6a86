"""One kernel for a group of element-wise nodes, which may end in a reduction."""

from libc.stdint cimport uint64_t

from nuvec.core.storage cimport Storage
from nuvec.runtime.backend cimport Backend
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.emit cimport alias, backend_for, can_donate, nbytes, settle
from nuvec.schedule.lower cimport group_plan

cdef uint64_t numberings = 0


cdef list number_values(list members, Node reduction):
    """Number the values of a group, its inputs first, and return those."""
    global numberings
    cdef list inputs = []
    cdef Node node, source
    cdef int i, number
    numberings += 1
    for node in members:
        node.numbered = numberings
    for node in members or (reduction,):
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


cdef int emit_group(Sink sink, list members, Node reduction) except -1:
    cdef Node node, first = members[0] if members else reduction
    cdef Backend backend = backend_for(first)
    cdef list inputs = number_values(members, reduction), stored = [], storages = []
    cdef bint donating = reduction is None
    for node in members:
        donating &= not node.traced()
        if node.handles or node.consumers > node.fused_uses:
            stored.append(node)
    cdef list outputs = stored if reduction is None else stored + [reduction]
    if not outputs:
        return 0

    cdef Storage storage
    cdef list slots = list(inputs)
    for node in outputs:
        storage = donation(backend, node, inputs, storages) if donating else None
        if storage is None:
            storage = sink.storage(backend, node, nbytes(node))
        storages.append(storage)
    cdef Plan plan = group_plan(backend, members, inputs, stored, reduction)
    cdef Py_ssize_t i
    for i in range(len(outputs)):
        slots.append(alias(outputs[i], storages[i]))
    node = first if members else first.input(0)
    sink.submit(backend, plan, slots, node.size * (len(slots) * 4 + len(members)))
    for i in range(len(outputs)):
        backend.drop_stale_copy(storages[i])
        settle(outputs[i], storages[i])
    return 0
