"""Fusion, in one pass over the ordered nodes.

An element-wise node joins the open groups of its inputs that have its shape. A group closes, and is
queued as one kernel, when anything else needs one of its values, when a reduction ends it, or when
nothing more can join. All that a group reads is queued already, so groups cannot form a cycle, and
a value that is broadcast is stored, not recomputed.
"""

cimport cython

from nuvec.core.layout cimport equal_dims
from nuvec.schedule.emit cimport backend_for, emit_node
from nuvec.schedule.group cimport emit_group

cdef int MAX_INSTRUCTIONS = 64
# Buffers read and written. It leaves a reduction room within the 29 of one kernel.
cdef int MAX_BUFFERS = 26


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Group:
    cdef list members
    cdef int buffers  # an upper bound
    cdef int waiting  # edges from this evaluation's nodes that have not been seen yet


@cython.final
cdef class Fuser:
    def __cinit__(self, Sink sink):
        self.sink, self.groups = sink, []

    cdef int close(self, int index) except -1:
        cdef Group group = self.groups[index]
        self.groups[index] = None
        return emit_group(self.sink, group.members, None)

    cdef int require(self, Node node) except -1:
        """Make sure that a node seen earlier has its commands queued."""
        if node.evaluated:
            return 0
        # A node without inputs, such as a load from a file, waits for its first use.
        return self.close(node.group) if node.group >= 0 else emit_node(self.sink, node)

    cdef int add(self, Node node) except -1:
        cdef Node source, member
        cdef Group group, other
        cdef int i, instructions = 1, buffers = 1, counted = -1
        for i in range(node.arity):
            source = node.input(i)
            if source.group < 0 or not (
                    equal_dims(source.shape, source.ndim, node.shape, node.ndim)
                    and backend_for(source) is backend_for(node)):
                self.require(source)
                buffers += not source.literal
            elif source.group != counted:
                counted = source.group
                group = self.groups[counted]
                instructions += len(group.members)
                buffers += group.buffers
        if instructions > MAX_INSTRUCTIONS or buffers > MAX_BUFFERS:
            for i in range(node.arity):
                self.require(node.input(i))

        group = None
        for i in range(node.arity):
            source = node.input(i)
            if source.group < 0 or source.group == node.group:
                continue
            other = self.groups[source.group]
            if group is None:
                group, node.group = other, source.group
                continue
            self.groups[source.group] = None
            for member in other.members:
                member.group = node.group
            group.members += other.members
            group.buffers += other.buffers
            group.waiting += other.waiting
        if group is None:
            group, node.group = Group.__new__(Group), len(self.groups)
            group.members = []
            self.groups.append(group)

        group.members.append(node)
        group.buffers += 1
        group.waiting += node.waiting
        for i in range(node.arity):
            source = node.input(i)
            if source.group < 0:
                group.buffers += not source.literal
            else:
                source.fused_uses += 1
                group.waiting -= 1
                group.buffers -= source.handles == 0 and source.fused_uses == source.consumers
        return self.close(node.group) if group.waiting == 0 else 0

    cdef int reduce(self, Node node) except -1:
        cdef Node source = node.input(0)
        cdef Group group
        if source.group < 0 or backend_for(source) is not backend_for(node):
            self.require(source)
            return emit_group(self.sink, [], node)
        group = self.groups[source.group]
        self.groups[source.group] = None
        source.fused_uses += 1
        return emit_group(self.sink, group.members, node)
