from nuvec.core.node cimport Node


cdef enum:
    # Smaller work fuses only with element-wise work, so that more programs share its kernels.
    LEAST_SIZE = 4096
    # A reduction of so few elements counts as element-wise, and so does a broadcast back.
    SHORT_AXIS = 8


cdef enum Deferral:
    # What it costs to find a deferred node's elements, and so how many may read it.
    NOT_DEFERRED = -1
    MOVED = -2  # a choice among stored elements
    CHEAP = -3  # about as much as reading them would
    ONCE = -4  # too much to do twice
    POSTPONED = -5  # for the one kernel that reads it, as `rotary.pyx` describes


cdef bint widens(Node node) noexcept
cdef bint can_read(Node reader, Node source) except -1
cdef int gather_deferral(Node node) except 0
cdef bint has_long_pieces(Node node) except -1
cdef int group_deferral(list members, Node last) except 0
cdef bint defer(list nodes, int deferral) except -1
cdef list deferred_under(list readers)
cdef list group_of(Node last)


cdef inline bint is_deferred(Node node) noexcept:
    return node.group < NOT_DEFERRED
