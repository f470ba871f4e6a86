"""Fusion, in one pass over the ordered nodes.

An element-wise node or a reshape joins the open groups of its inputs that have its size. With a
reduction a group becomes a region, which also takes the work on reduced values, and that which
broadcasts them back. A group closes, and is queued as one plan, when anything else needs one of its
values, or when nothing more can join. All that a group reads is queued already, or deferred, so
groups cannot form a cycle.
"""

cimport cython
from libc.stdint cimport int64_t

from nuvec.core.layout cimport is_row_major
from nuvec.core.primitive cimport Kind
from nuvec.runtime.backend cimport Backend
from nuvec.schedule.axes cimport (
    broadcast_span,
    cuts_of,
    have_common_split,
    only_splits,
    reduced_span,
    same_cuts,
    same_dims,
)
from nuvec.schedule.defer cimport (
    CHEAP,
    LEAST_SIZE,
    MOVED,
    NOT_DEFERRED,
    ONCE,
    POSTPONED,
    SHORT_AXIS,
    can_read,
    defer,
    gather_deferral,
    group_deferral,
    group_of,
    has_long_pieces,
    is_deferred,
    widens,
)
from nuvec.schedule.emit cimport backend_for, emit_added_norm, emit_node, emit_view, nbytes
from nuvec.schedule.group cimport emit_group, emit_into_window, emit_scatter
from nuvec.schedule.lower cimport kernel_takes_epilogue
from nuvec.schedule.order cimport lay_out
from nuvec.schedule.rotary cimport emit_rotation

# Members, and buffers read and written. A group leaves a reduction room within the 29 of one
# kernel. A region's planner cuts it into kernels that fit.
cdef int MAX_MEMBERS = 64, MAX_BUFFERS = 26, MAX_REGION_MEMBERS = 128, MAX_REGION_BUFFERS = 64
cdef int MAX_OPEN_REGIONS = 4
NORMS = frozenset(["RMSNorm", "LayerNorm"])


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Group:
    cdef list members
    cdef Node whole  # any node that is not reduced
    cdef set cuts  # of all such nodes, if they have several shapes
    cdef dict reduced  # of a region: the members that are smaller, each with the span that it lacks
    cdef bint anchored  # whether it holds a matmul
    cdef int steps, buffers  # upper bounds, with those of the deferred nodes that it reads
    cdef int waiting  # edges from this evaluation's nodes that have not been seen yet

    cdef set all_cuts(self):
        return self.cuts or cuts_of(self.whole)

    cdef bint is_complete(self, Node last) noexcept:
        """A matmul does not wait for its readers, so that it can run beside its siblings."""
        return self.waiting == (last.waiting if self.anchored and not last.fusable else 0)

    cdef bint takes_shape(self, Node node) except -1:
        return same_dims(node, self.whole) or (
            node.size == self.whole.size and node.size >= LEAST_SIZE
            and have_common_split(self.all_cuts() | cuts_of(node)))


cdef bint can_follow(Group group, Node source, Node node) except -1:
    """Whether `node` can be in the group of its input `source`."""
    cdef bint reduces = node.primitive.kind == Kind.REDUCTION
    if backend_for(source) is not backend_for(node):
        return False
    if group.anchored:
        return same_cuts(source, node)
    if source.size == group.whole.size:
        return reduces or group.takes_shape(node)
    if reduces:
        return source.size * SHORT_AXIS >= group.whole.size
    if node.size == source.size:
        return same_dims(node, source) or cuts_of(node) <= cuts_of(source)
    return group.takes_shape(node) and broadcast_span(source, node) == group.reduced[source]


@cython.final
cdef class Fuser:
    def __cinit__(self, Sink sink):
        self.sink, self.groups, self.regions, self.large_anchor = sink, [], [], -1

    cdef int take(self, Node node) except -1:
        """The next node."""
        cdef int kind = node.primitive.kind
        if kind <= Kind.REDUCTION and node.size:
            lay_out(node)
            return 0 if kind == Kind.ELEMENTWISE and self.extends_chain(node) else self.add(node)
        if node.group == POSTPONED or (
                node.arity and node.input(kind == Kind.ASSIGN).group == POSTPONED):
            return self.rotate(node)
        if Kind.IDENTITY <= kind <= Kind.BROADCAST and node.arity == 1 and self.takes_view(node):
            return self.add(node)
        if kind == Kind.ASSIGN and self.computes_in_window(node):
            return 0
        if not node.pinned and node.size and self.defers(node):
            return 0
        if kind < Kind.IDENTITY:
            self.release_inputs()
        if kind == Kind.MATMUL and self.anchors(node):
            return 0
        if kind == Kind.KERNEL and node.primitive.name in NORMS and self.adds_in_norm(node):
            return 0
        return self.scatter(node) if kind == Kind.SCATTER else self.run_alone(node)

    cdef int require(self, Node node) except -1:
        """Make sure that a node seen earlier has its commands queued."""
        if node.evaluated:
            return 0
        if is_deferred(node):
            return self.store_deferred(node)
        # A node without inputs, such as a load from a file, waits for its first use.
        return self.close(node.group) if node.group >= 0 else self.emit(node)

    cdef int close_regions(self, int64_t largest) except -1:
        """An open region keeps its inputs, so it runs before anything of its size is allocated."""
        for index in list(self.regions):
            if (<Group>self.groups[index]).whole.size <= largest:
                self.close(index)
        return 0

    cdef int close(self, int index) except -1:
        cdef Group group = self.groups[index]
        self.groups[index] = None
        if group.reduced is not None:
            self.regions.remove(index)
        elif self.regions:
            self.close_regions(4 * group.whole.size)
        if group.anchored and len(group.members) == 1:
            group.whole.group = NOT_DEFERRED
            return emit_node(self.sink, group.whole)
        return emit_group(self.sink, group.members, group.whole)

    cdef int release_inputs(self) except -1:
        """Regions and large matmuls keep their inputs, so they run before any other kernel."""
        if self.regions:
            self.close_regions(ANY_SIZE)
        if self.large_anchor < 0:
            return 0
        cdef int index = self.large_anchor
        cdef Group group = self.groups[index]
        self.large_anchor = -1
        return self.close(index) if group is not None and group.anchored else 0

    cdef bint anchors(self, Node matmul) except -1:
        """Starts a group if it has few rows or one column, or if its kernel takes an epilogue."""
        cdef int i, rows = backend_for(matmul).epilogue_rows, last = matmul.ndim - 1
        if not (rows and matmul.fusable and matmul.size):
            return False
        lay_out(matmul)
        if matmul.size <= rows * matmul.shape[last] or matmul.size == matmul.shape[last - 1]:
            self.add(matmul)
            return True
        for i in range(matmul.arity):
            self.require(matmul.input(i))
        if matmul.size < LEAST_SIZE or not kernel_takes_epilogue(backend_for(matmul), matmul):
            return False
        self.add(matmul)
        self.large_anchor = matmul.group
        return True

    cdef bint adds_in_norm(self, Node norm) except -1:
        """Whether a GPU's norm has now run together with the residual connection before it."""
        cdef Node term, added = norm.input(0)
        cdef Backend backend = backend_for(norm)
        if not backend.fuses_norms or added.evaluated or added.primitive.name != "Add":
            return False
        for term in norm.operands[1:]:
            self.require(term)
        if (added.evaluated or added.group < 0 or backend_for(added) is not backend
                or len((<Group>self.groups[added.group]).members) > 1):
            return False
        for term in added.operands:
            if (not term.evaluated or term.literal or not same_dims(term, added)
                    or not is_row_major(term.shape, term.strides, term.ndim)):
                return False
        self.groups[added.group], added.group = None, NOT_DEFERRED
        lay_out(norm)
        emit_added_norm(self.sink, norm)
        return True

    cdef int drop_anchor(self, int index) except -1:
        """Runs the matmul by itself, so that the work after it can join something else."""
        cdef Group group = self.groups[index]
        cdef Node node
        members, group.members, group.anchored = group.members, [], False
        for node in members:
            if node.primitive.kind == Kind.MATMUL:
                emit_node(self.sink, node)
            elif node.primitive.kind >= Kind.IDENTITY and node.input(0).evaluated:
                emit_view(node, node.input(0))
            else:
                group.members.append(node)
                continue
            node.group = NOT_DEFERRED
            group.waiting -= node.waiting - node.fused_uses
        group.buffers += 1
        if not group.members:
            self.groups[index] = None
        return self.close(index) if group.members and not group.waiting else 0

    cdef int emit(self, Node node) except -1:
        if self.regions:
            self.close_regions(ANY_SIZE)
        return emit_node(self.sink, node)

    cdef int run_alone(self, Node node) except -1:
        cdef int i
        for i in range(node.arity):
            self.require(node.input(i))
        if lay_out(node):
            return emit_view(node, node.input(0))
        return self.emit(node) if node.arity or node.likes is not None or not node.waiting else 0

    cdef int rotate(self, Node node) except -1:
        """A node of a chain that is one kernel."""
        cdef int i
        for i in range(node.arity):
            if node.input(i).group != POSTPONED:
                self.require(node.input(i))
        self.release_inputs()
        return 0 if node.group == POSTPONED else emit_rotation(self.sink, node)

    # Deferring

    cdef int store_deferred(self, Node node) except -1:
        cdef list members = group_of(node)
        cdef Node member
        if self.regions:
            self.close_regions(4 * node.size)
        for member in members:
            member.group = NOT_DEFERRED
        if len(members) > 1 or node.primitive.kind == Kind.ELEMENTWISE:
            return emit_group(self.sink, members, node)
        return self.run_alone(node)

    cdef bint defer_group(self, Node last, int costliest) except -1:
        """Whether `last` is deferred now, at that `Deferral` or a cheaper one."""
        if last.group < 0:
            return costliest <= last.group < NOT_DEFERRED
        cdef int deferral, index = last.group
        cdef Group group = self.groups[index]
        if (group.reduced is not None or group.anchored or group.members[-1] is not last
                or group.waiting != last.waiting):
            return False
        deferral = group_deferral(group.members, last)
        if deferral < costliest or not defer(group.members, deferral):
            return False
        self.groups[index] = None
        return True

    cdef bint defers(self, Node node) except -1:
        cdef int kind = node.primitive.kind
        cdef Node source
        if Kind.IDENTITY <= kind <= Kind.SLICE and kind != Kind.CONTIGUOUS and node.arity == 1:
            source = node.input(0)
            if source.evaluated or source.size < LEAST_SIZE or not lay_out(node) or (
                    kind == Kind.RESHAPE and not only_splits(node)):
                return False
            once = node.waiting == 1 and node.size <= source.size
            return (self.defer_group(source, ONCE if once else CHEAP) and can_read(node, source)
                    and defer([node], source.group))
        if node.size < LEAST_SIZE:
            return False
        if kind == Kind.GATHER:
            self.require(node.input(0))
            self.require(node.input(1))
            return not lay_out(node) and defer([node], gather_deferral(node))
        if kind not in (Kind.CONCATENATE, Kind.ASSIGN) or not has_long_pieces(node):
            return False
        for source in node.operands:
            if not source.evaluated and not (
                    backend_for(source) is backend_for(node) and self.defer_group(source, MOVED)):
                self.require(source)
        # An assignment to a stored array costs less in place.
        return (not (kind == Kind.ASSIGN and node.input(0).evaluated) and not lay_out(node)
                and defer([node], MOVED))

    cdef bint reads_deferred(self, Node node, Node source) except -1:
        """Whether `source` is deferred, now or already, and `node` is to read it so."""
        cdef bint is_large = (node if widens(source) else source).size >= LEAST_SIZE
        return (is_deferred(source) or is_large and self.defer_group(source, CHEAP)) and (
            can_read(node, source))

    cdef int scatter(self, Node node) except -1:
        cdef Node updates = node.input(2)
        self.require(node.input(0))
        self.require(node.input(1))
        if not (updates.size >= LEAST_SIZE and node.size and self.defer_group(updates, ONCE)
                and backend_for(updates) is backend_for(node)):
            return self.run_alone(node)
        lay_out(node)
        return emit_scatter(self.sink, node)

    cdef bint computes_in_window(self, Node node) except -1:
        """Whether the group that most of an array is assigned from has now written it there."""
        cdef Node member, base = node.input(0), part = node.input(1)
        cdef Backend backend = backend_for(node)
        if (part.group < 0 or part.primitive.kind != Kind.ELEMENTWISE or not base.evaluated
                or base.literal or backend_for(part) is not backend or node.traced()
                or 2 * part.size < node.size or nbytes(part) < 64 * backend.launch_cost
                or set(node.params.steps) != {1}):
            return False
        cdef Group group = self.groups[part.group]
        if group.reduced is not None or group.anchored or group.cuts or group.waiting > 1:
            return False
        for member in group.members:
            if member.handles or member.consumers > member.fused_uses + (member is part):
                return False
        self.groups[part.group] = None
        self.close_regions(ANY_SIZE)
        lay_out(node)
        emit_into_window(self.sink, group.members, node)
        return True

    # Joining

    cdef bint takes_view(self, Node node) except -1:
        """Whether it is a view that can stay in the group of its input. If so, it is laid out."""
        cdef Node source = node.input(0)
        cdef int kind = node.primitive.kind
        if source.group < 0 or not node.size or kind in (Kind.CONTIGUOUS, Kind.TRANSPOSE):
            return False
        cdef Group group = self.groups[source.group]
        if source.size == group.whole.size and (
                node.pinned or (node.size < LEAST_SIZE and not group.anchored)):
            return False
        return can_follow(group, source, node) and lay_out(node)

    cdef int close_unfit_inputs(self, Node node) except -1:
        """Afterwards the groups of those inputs that are still open can merge."""
        cdef Node source
        cdef int i, count = 0
        for i in range(node.arity):
            source = node.input(i)
            if node.primitive.kind == Kind.REDUCTION and source.group >= 0 and (
                    <Group>self.groups[source.group]).anchored:
                # A value that is stored anyway costs least as an epilogue.
                if source.pinned:
                    self.require(source)
                else:
                    self.drop_anchor(source.group)
            if source.evaluated:
                continue
            if node.primitive.kind == Kind.MATMUL:
                self.require(source)
            elif source.group >= 0 and can_follow(self.groups[source.group], source, node):
                count += 1
            elif not self.reads_deferred(node, source):
                self.require(source)
        if count > 1:
            self.close_unmergeable(node)
        if not self.has_room(node):
            for source in node.operands:
                if source.group >= 0:
                    self.require(source)
            for source in node.operands:
                if not self.has_room(node):
                    self.require(source)
        return 0

    cdef int close_unmergeable(self, Node node) except -1:
        cdef Node source, leader = None
        cdef Group group, led = None
        cdef set cuts = None
        cdef bint fits, anchored = False
        cdef int i
        for i in range(node.arity):
            source = node.input(i)
            if source.group >= 0 and (led is None or led.reduced is None):
                leader, led = source, self.groups[source.group]
        for i in range(node.arity):
            source = node.input(i)
            if source.group < 0:
                continue
            group = self.groups[source.group]
            fits = group.whole.size == led.whole.size and (
                node.size == led.whole.size or group.reduced[source] == led.reduced[leader])
            if fits and group is not led:
                if group.cuts or led.cuts or not same_dims(group.whole, led.whole):
                    cuts = (cuts or led.all_cuts()) | group.all_cuts()
                    fits = have_common_split(
                        cuts | cuts_of(node) if node.size == led.whole.size else cuts)
                if fits and group.anchored and (
                        anchored or led.anchored or led.reduced is not None):
                    self.drop_anchor(source.group)
                    return self.close_unmergeable(node)
                anchored |= group.anchored
            if not fits:
                # Small work, such as the sum of many norms, gathers best outside their regions.
                is_done = led.waiting == 1 and node.size < led.whole.size
                if not is_done or (group.reduced is not None and group.waiting == 1):
                    self.require(source)
                if is_done:
                    self.require(leader)
                return self.close_unmergeable(node)
        return 0

    cdef bint has_room(self, Node node) except -1:
        cdef Node source
        cdef Group group
        cdef bint in_region = node.primitive.kind == Kind.REDUCTION
        cdef int i, steps = 1, buffers = 1, counted = -1
        for i in range(node.arity):
            source = node.input(i)
            if is_deferred(source):
                steps, buffers = steps + source.steps, buffers + source.loads
            elif source.group < 0:
                buffers += not source.literal
            elif source.group != counted:
                counted, group = source.group, self.groups[source.group]
                steps, buffers = steps + group.steps, buffers + group.buffers
                # A chain of small work that nothing else waits for must fit one kernel.
                in_region |= group.reduced is not None and (
                    group.waiting > 1 or node.size == group.whole.size)
        return (steps <= (MAX_REGION_MEMBERS if in_region else MAX_MEMBERS)
                and buffers <= (MAX_REGION_BUFFERS if in_region else MAX_BUFFERS))

    cdef int absorb(self, int index, int other_index) except -1:
        cdef Group group = self.groups[index], other = self.groups[other_index]
        cdef Node member
        self.groups[other_index] = None
        for member in other.members:
            member.group = index
        if other.cuts or not same_dims(group.whole, other.whole):
            group.cuts = group.all_cuts() | other.all_cuts()
        group.members += other.members
        group.anchored |= other.anchored
        if self.large_anchor == other_index:
            self.large_anchor = index
        group.steps += other.steps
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

    cdef bint extends_chain(self, Node node) except -1:
        """`add` for its commonest case: all that is not stored is one plain group of its shape."""
        cdef Node source, inner = None
        cdef int i, buffers = 1
        for i in range(node.arity):
            source = node.input(i)
            if source.evaluated:
                buffers += not source.literal
            elif inner is not None or source.group < 0 or source.stream is not node.stream:
                return False
            else:
                inner = source
        if inner is None:
            return False
        cdef Group group = self.groups[inner.group]
        if (group.reduced is not None or not same_dims(node, group.whole)
                or group.steps >= MAX_MEMBERS or group.buffers + buffers > MAX_BUFFERS):
            return False
        node.group = inner.group
        inner.fused_uses += 1
        group.members.append(node)
        group.steps += 1
        group.buffers += buffers - (inner.handles == 0 and inner.fused_uses == inner.consumers)
        group.waiting += node.waiting - 1
        if group.is_complete(node):
            self.close(node.group)
        return True

    cdef int add(self, Node node) except -1:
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
            group.anchored = node.primitive.kind == Kind.MATMUL
            self.groups.append(group)
        elif node.size == group.whole.size and not same_dims(node, group.whole):
            group.cuts = group.all_cuts() | cuts_of(node)

        group.members.append(node)
        group.steps += 1
        group.buffers += 1
        group.waiting += node.waiting
        for i in range(node.arity):
            source = node.input(i)
            if is_deferred(source):
                group.steps += source.steps
                group.buffers += source.loads
            elif source.group < 0:
                group.buffers += not source.literal
            else:
                source.fused_uses += 1
                group.waiting -= 1
                group.buffers -= source.handles == 0 and source.fused_uses == source.consumers
                if source.size < group.whole.size and source.size == node.size:
                    group.reduced[node] = group.reduced[source]
        if group.is_complete(node) or (reduces and group.whole.size < LEAST_SIZE):
            return self.close(node.group)
        if reduces:
            # What is reduced twice is never broadcast back.
            self.region(node.group)[node] = (
                reduced_span(node) if node.input(0).size == group.whole.size else node.serial)
        return self.close(self.regions[0]) if len(self.regions) > MAX_OPEN_REGIONS else 0
