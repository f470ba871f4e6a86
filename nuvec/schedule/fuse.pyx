"""Fusion, in one pass over the ordered nodes.

An element-wise node joins the open groups of its inputs that have its shape. With a reduction a
group becomes a region, which also takes the work on reduced values, and that which broadcasts them
back. A group closes, and is queued as one plan, when anything else needs one of its values, or when
nothing more can join. All that a group reads is queued already, so groups cannot form a cycle.
"""

cimport cython
from libc.stdint cimport int64_t

from nuvec.core.layout cimport equal_dims
from nuvec.core.primitive cimport Kind
from nuvec.schedule.emit cimport backend_for, emit_node
from nuvec.schedule.group cimport emit_group

# Members, and buffers read and written. A group leaves a reduction room within the 29 of one
# kernel. A region's planner cuts it into kernels that fit.
cdef int MAX_MEMBERS = 64, MAX_BUFFERS = 26, MAX_REGION_MEMBERS = 128, MAX_REGION_BUFFERS = 64
# A smaller reduction ends its group: its kernels are shared by more programs than a region's.
cdef int64_t LEAST_REGION = 4096
cdef int MAX_OPEN_REGIONS = 4


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Group:
    cdef list members
    cdef Node whole  # any node of the shape that is not reduced
    cdef dict reduced  # of a region: the members that are smaller, each with the axes that it lacks
    cdef int buffers  # an upper bound
    cdef int waiting  # edges from this evaluation's nodes that have not been seen yet


cdef inline bint same_dims(Node a, Node b) noexcept:
    return equal_dims(a.shape, a.ndim, b.shape, b.ndim)


cdef bint lines_up(Node part, tuple axes, Node whole) except -1:
    """Whether broadcasting `part` gives back the axes that it was reduced along."""
    cdef int axis, lead = whole.ndim - part.ndim
    for axis in range(whole.ndim):
        if (1 if axis < lead else part.shape[axis - lead]) != (
                1 if axis in axes else whole.shape[axis]):
            return False
    return True


cdef list long_axes(Node node):
    return [length for length in node.dims if length != 1]


cdef bint can_follow(Group group, Node source, Node node) except -1:
    """Whether `node` can be in the group of its input `source`."""
    cdef int kind = node.primitive.kind
    if backend_for(source) is not backend_for(node):
        return False
    if source.size == group.whole.size:
        return kind == Kind.REDUCTION or (kind == Kind.ELEMENTWISE and same_dims(source, node))
    if kind == Kind.REDUCTION:
        return False
    if node.size == source.size:
        return long_axes(node) == long_axes(source)
    return same_dims(node, group.whole) and lines_up(source, group.reduced[source], group.whole)


@cython.final
cdef class Fuser:
    def __cinit__(self, Sink sink):
        self.sink, self.groups, self.regions = sink, [], []

    cdef int close(self, int index) except -1:
        cdef Group group = self.groups[index]
        self.groups[index] = None
        if group.reduced is not None:
            self.regions.remove(index)
        elif self.regions:
            self.close_regions(4 * group.whole.size)
        return emit_group(self.sink, group.members, group.whole, group.reduced)

    cdef int close_regions(self, int64_t largest) except -1:
        """An open region keeps its inputs, so it runs before anything of its size is allocated."""
        for index in list(self.regions):
            if (<Group>self.groups[index]).whole.size <= largest:
                self.close(index)
        return 0

    cdef int require(self, Node node) except -1:
        """Make sure that a node seen earlier has its commands queued."""
        if node.evaluated:
            return 0
        # A node without inputs, such as a load from a file, waits for its first use.
        return self.close(node.group) if node.group >= 0 else self.emit(node)

    cdef int emit(self, Node node) except -1:
        """Queue a node that does not fuse."""
        if self.regions:
            self.close_regions(ANY_SIZE)
        return emit_node(self.sink, node)

    cdef bint takes_view(self, Node node) except -1:
        """Whether it is a view of a reduced value that can stay in that value's region."""
        cdef int kind = node.primitive.kind
        if node.arity != 1 or node.input(0).group < 0 or not node.size:
            return False
        return (kind in (Kind.IDENTITY, Kind.RESHAPE, Kind.BROADCAST)
                and can_follow(self.groups[node.input(0).group], node.input(0), node))

    cdef int close_unfit_inputs(self, Node node) except -1:
        """Afterwards the groups of those inputs that are still open can merge."""
        cdef Node source, leader = None
        cdef Group group, led = None
        cdef int i, members = 1, buffers = 1, counted = -1
        for i in range(node.arity):
            source = node.input(i)
            if source.group < 0 or not can_follow(self.groups[source.group], source, node):
                self.require(source)
        for i in range(node.arity):
            source = node.input(i)
            if source.group >= 0 and (led is None or led.reduced is None):
                leader, led = source, self.groups[source.group]
        for i in range(node.arity):
            source = node.input(i)
            group = None if source.group < 0 else self.groups[source.group]
            if group is not None and not (same_dims(group.whole, led.whole) and (
                    node.size == led.whole.size or group.reduced is None
                    or group.reduced.get(source) == led.reduced.get(leader))):
                self.require(source)
            if source.group < 0:
                buffers += not source.literal
            elif source.group != counted:
                counted = source.group
                members, buffers = members + len(group.members), buffers + group.buffers
        cdef bint in_region = node.primitive.kind == Kind.REDUCTION or (
            led is not None and led.reduced is not None and leader.group >= 0)
        if (members > (MAX_REGION_MEMBERS if in_region else MAX_MEMBERS)
                or buffers > (MAX_REGION_BUFFERS if in_region else MAX_BUFFERS)):
            for i in range(node.arity):
                self.require(node.input(i))
        return 0

    cdef int absorb(self, int index, int other_index) except -1:
        cdef Group group = self.groups[index], other = self.groups[other_index]
        cdef Node member
        self.groups[other_index] = None
        for member in other.members:
            member.group = index
        group.members += other.members
        group.buffers += other.buffers
        group.waiting += other.waiting
        if other.reduced is not None:
            self.regions.remove(other_index)
            self.region(index).update(other.reduced)
        return 0

    cdef dict region(self, int index):
        """Makes the group a region, and returns its reduced members."""
        cdef Group group = self.groups[index]
        if group.reduced is None:
            group.reduced = {}
            self.regions.append(index)
        return group.reduced

    cdef int add(self, Node node) except -1:
        """An element-wise node, a reduction, or a view that `takes_view`."""
        cdef Node source
        cdef Group group = None
        cdef bint reduces = node.primitive.kind == Kind.REDUCTION
        cdef int i
        self.close_unfit_inputs(node)
        for i in range(node.arity):
            source = node.input(i)
            if source.group >= 0 and group is None:
                group, node.group = self.groups[source.group], source.group
            elif source.group >= 0 and source.group != node.group:
                self.absorb(node.group, source.group)
        if group is None:
            group, node.group = Group.__new__(Group), len(self.groups)
            group.members, group.whole = [], node.input(0) if reduces else node
            self.groups.append(group)

        group.members.append(node)
        group.buffers += 1
        group.waiting += node.waiting
        if reduces:
            self.region(node.group)[node] = node.params.axes
        for i in range(node.arity):
            source = node.input(i)
            if source.group < 0:
                group.buffers += not source.literal
                continue
            source.fused_uses += 1
            group.waiting -= 1
            group.buffers -= source.handles == 0 and source.fused_uses == source.consumers
            if source.size < group.whole.size and source.size == node.size:
                group.reduced[node] = group.reduced[source]
        if group.waiting == 0 or (reduces and group.whole.size < LEAST_REGION):
            return self.close(node.group)
        return self.close(self.regions[0]) if len(self.regions) > MAX_OPEN_REGIONS else 0
