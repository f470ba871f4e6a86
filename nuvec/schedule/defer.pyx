"""Deferred nodes, which are not stored: each kernel that reads one finds its elements itself.

They are concatenations, padding, gathers, element-wise work that is read through a view, and views
of all these. A deferred node is not pinned, so only this evaluation's fusible nodes read it.
"""

from libc.stdint cimport int64_t

from nuvec.core.dtype cimport Code
from nuvec.core.primitive cimport Kind
from nuvec.schedule.axes cimport only_splits
from nuvec.schedule.emit cimport backend_for, nbytes

from operator import attrgetter

from nuvec.core.builtin import ELEMENTWISE

cdef object AS_TYPE = ELEMENTWISE["AsType"]
cdef int MAX_LOADS = 12, MAX_STEPS = 32, MAX_CHEAP_STEPS = 16
# Each view of a deferred node is part of a signature, so a loop over its rows would plan each.
cdef int MAX_READERS = 27
# Finding a shorter run of neighbouring elements takes longer than copying it.
cdef int64_t LEAST_RUN = 16
cdef int MAX_AXES = 8  # of a `Walk`


cdef bint widens(Node node) noexcept:
    """Whether it only casts a stored array to a wider float, which costs its readers nothing."""
    return (node.primitive is AS_TYPE and node.input(0).evaluated
            and node.dtype.code == Code.FLOAT32
            and Code.FLOAT16 <= node.input(0).dtype.code <= Code.BFLOAT16)


cdef bint can_read(Node reader, Node source) except -1:
    """Whether `reader` is to find the elements of a deferred node, or broadcast them."""
    return backend_for(source) is backend_for(reader) and (widens(source) or (
        reader.size <= source.size * (SHORT_AXIS if source.group == CHEAP else 1)))


cdef int64_t run_from(Node node, int first) noexcept:
    cdef int64_t size = 1
    cdef int axis
    for axis in range(first, node.ndim):
        size *= node.shape[axis]
    return size


cdef int gather_deferral(Node node) except 0:
    cdef Node table = node.input(0)
    if run_from(table, node.params.axes) < LEAST_RUN or node.params.axes > MAX_AXES:
        return NOT_DEFERRED
    return CHEAP if table.size <= node.size else ONCE


cdef bint has_long_pieces(Node node) except -1:
    """Of a concatenation or an assignment."""
    cdef Node part
    cdef int axis
    if node.primitive.kind == Kind.CONCATENATE:
        return run_from(node, node.params.axis) >= LEAST_RUN * node.arity
    part, axis = node.input(1), node.ndim - 1
    while axis and part.shape[axis] == node.shape[axis]:
        axis -= 1
    return set(node.params.steps) == {1} and run_from(node, axis) >= 2 * LEAST_RUN


cdef int group_deferral(list members, Node last) except 0:
    """For element-wise work of which only `last` is read outside."""
    cdef Node node, source
    cdef bint cheap = len(members) <= MAX_CHEAP_STEPS
    cdef int i
    for node in members:
        if node.pinned or (node.primitive.kind == Kind.RESHAPE and not only_splits(node)):
            return NOT_DEFERRED
        for i in range(node.arity):
            source = node.input(i)
            cheap &= source.group >= 0 or source.literal or (
                source.evaluated and 16 * source.size <= last.size)
    if len(members) == 1 and last.primitive.name == "Full" and last.input(0).evaluated:
        return MOVED
    return CHEAP if cheap or widens(last) else ONCE


cdef bint defer(list nodes, int deferral) except -1:
    """Defers a node, or a group with its result at the end, unless that would be too much."""
    cdef Node node, source, last = nodes[-1]
    cdef int i, loads = 0, steps = 0
    if deferral == NOT_DEFERRED or last.waiting > (1 if deferral == ONCE else MAX_READERS):
        return False
    for node in nodes:
        steps += max(1, node.arity - 2)
        for i in range(node.arity):
            source = node.input(i)
            if is_deferred(source):
                loads, steps = loads + source.loads, steps + source.steps
            elif source.evaluated and not source.literal:
                loads += 1
                # Holding on to a much larger buffer could keep it from being freed or donated.
                if source.storage.nbytes > 8 * max(nbytes(last), LEAST_SIZE) and not source.handles:
                    return False
    if loads > MAX_LOADS or steps > MAX_STEPS:
        return False
    for node in nodes:
        node.group = deferral
    last.loads, last.steps = loads, steps
    return True


cdef int collect(Node reader, list found, bint of_one_group) except -1:
    cdef Node source
    cdef int i
    for i in range(reader.arity):
        source = reader.input(i)
        if is_deferred(source) and (source.fused_uses or not of_one_group) and source not in found:
            collect(source, found, of_one_group)
            found.append(source)
    return 0


cdef list deferred_under(list readers):
    """Each after its inputs."""
    cdef list found = []
    for reader in readers:
        collect(reader, found, False)
    return found


cdef list group_of(Node last):
    """The members of a deferred group, in their order. Any other deferred node is alone."""
    cdef list found = [last]
    collect(last, found, True)
    return sorted(found, key=attrgetter("serial"))
