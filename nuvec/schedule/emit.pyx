"""Give a node that does not fuse its storage, donated where possible, and queue its plan."""

from libc.string cimport memcpy

from nuvec.core cimport layout
from nuvec.core.node cimport leaf_like
from nuvec.core.primitive cimport Kind
from nuvec.core.storage cimport Buffer
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.lower cimport copy_plan, kernel_plan
from nuvec.schedule.order cimport window


cdef void take_strides(Node node, Node like) noexcept:
    memcpy(node.strides, like.strides, node.ndim * sizeof(int64_t))


cdef Node alias(Node like, Storage storage):
    """An evaluated stand-in for `like`, which itself stays lazy until its commands are queued."""
    cdef Node node = leaf_like(like)
    take_strides(node, like)
    node.show(storage, 0)
    return node


cdef Node rows_of(Node whole, int axis, int64_t first, int64_t count, int64_t step):
    """A stand-in for a slice along one axis."""
    cdef Node node = alias(whole, whole.storage)
    node.offset = whole.offset + first * whole.strides[axis] * whole.dtype.size
    node.shape[axis], node.size = count, whole.size // whole.shape[axis] * count
    node.strides[axis] *= step
    return node


cdef Node fresh(Sink sink, Backend backend, Node node, Node like):
    """A stand-in for `like` in new memory, for `node` to write."""
    cdef Node target = alias(like, sink.storage(backend, node, nbytes(like)))
    target.site = node.site
    return target


cdef void settle(Node node, Storage storage) noexcept:
    node.show(storage, node.offset)
    node.let_go()


cdef bint is_private(Backend backend, Node source, int uses) noexcept:
    """Whether nothing but these `uses` can see the storage of `source`."""
    return (source.handles == 0 and source.consumers == uses and not source.literal
            and source.storage.nodes == 1 and backend.may_overwrite(source.storage))


cdef bint can_donate(Backend backend, Node source, Node target) noexcept:
    return (
        is_private(backend, source, 1) and source.offset == 0
        and source.storage.nbytes == nbytes(target)
        and layout.same_strides(target.shape, source.strides, target.strides, target.ndim))


cdef int emit_view(Node node, Node source) except -1:
    if source.literal:
        node.literal, node.value, node.offset, node.evaluated = True, source.value, 0, True
        node.let_go()
    else:
        node.offset += source.offset
        settle(node, source.storage)
    return 0


cdef int copy(Sink sink, Backend backend, Node source, Node target, bint partial) except -1:
    if target.size:
        sink.submit(backend, copy_plan(backend, source, target, partial), [source, target],
                    2 * nbytes(target))
    return 0


cdef Node copy_of_first_input(Sink sink, Backend backend, Node node):
    cdef Node source = node.input(0), target = fresh(sink, backend, node, source)
    layout.row_major(target.shape, target.ndim, target.strides)
    copy(sink, backend, source, target, False)
    return target


cdef Node updated(Sink sink, Backend backend, Node node):
    """A stand-in for `node` with input 0's values: in that input's own storage, if it is free."""
    cdef Node source = node.input(0), target
    if not node.traced() and can_donate(backend, source, node):
        target = alias(node, source.storage)
        target.site = node.site
        return target
    return copy_of_first_input(sink, backend, node)


cdef int launch(Sink sink, Backend backend, Node node, int first, tuple targets) except -1:
    """Queue a primitive's kernels over its inputs from `first` on. An unread target is None."""
    cdef int i, count = node.arity - first
    cdef list slots = [None] * (count + len(targets))
    cdef int64_t cost = 0
    cdef Node slot
    for i in range(len(slots)):
        slots[i] = slot = node.input(first + i) if i < count else <Node>targets[i - count]
        cost += 0 if slot is None else nbytes(slot)
    cdef Plan plan = kernel_plan(backend, node, node.params, slots, count)
    if node.likes is not None:
        slots = [slot for slot in slots if slot is not None]
    return sink.submit(backend, plan, slots, cost)


cdef int emit_added_norm(Sink sink, Node norm) except -1:
    """A norm and the sum that it reads, of two stored arrays, in one kernel that stores both."""
    cdef Backend backend = backend_for(norm)
    cdef Node added = norm.input(0), total = None, out = fresh(sink, backend, norm, norm), term
    for term in added.operands:
        if not added.traced() and can_donate(backend, term, added):
            total = alias(added, term.storage)
    if total is None:
        total = fresh(sink, backend, added, added)
    cdef list slots = [*added.operands, *norm.operands[1:], out, total]
    sink.submit(backend, kernel_plan(backend, norm, norm.params, slots, norm.arity + 1), slots,
                4 * nbytes(norm))
    backend.drop_stale_copy(total.storage)
    settle(added, total.storage)
    settle(norm, out.storage)
    return 0


cdef Node assigned(Sink sink, Backend backend, Node node):
    cdef Node target = updated(sink, backend, node), part = alias(node.input(1), target.storage)
    window(target, part, node.params)
    copy(sink, backend, node.input(1), part, True)
    return target


cdef int copy_around(Sink sink, Backend backend, Node source, Node target, Node part,
                     tuple starts) except -1:
    """All but the window that `part` fills: along each axis, what lies before and after it."""
    cdef int64_t start, end, length
    cdef int axis
    for axis in range(part.ndim):
        start, length = starts[axis], source.shape[axis]
        end = start + part.shape[axis]
        sides = [(0, start, 1), (end, length - end, 1)]
        for first, count, step in [(0, 2, end)] if start == length - end == 1 else sides:
            copy(sink, backend, rows_of(source, axis, first, count, step),
                 rows_of(target, axis, first, count, step), True)
        source, target = [rows_of(x, axis, start, end - start, 1) for x in (source, target)]
    return 0


cdef Node concatenated(Sink sink, Backend backend, Node node):
    cdef Node target = fresh(sink, backend, node, node), source, part
    cdef int axis = node.params.axis
    cdef int64_t start = 0
    for source in node.operands:
        part = rows_of(target, axis, start, source.shape[axis], 1)
        copy(sink, backend, source, part, start > 0)
        start += source.shape[axis]
    return target


cdef int emit_exchange(Sink sink, Backend backend, Node node) except -1:
    """No data moves unless the ranks agree on what they do, and each has valid data for it."""
    channel, op, peer = node.params.channel, node.params.op, node.params.peer
    cdef Node source = node.input(0), target = fresh(sink, backend, node, node)
    cdef Node moved = node if op == "recv" else source
    cdef Plan plan = (kernel_plan(backend, node, node.params, [source, target], 1) if moved.size
                      else None)
    cdef Buffer buffer = backend.resident(target)
    own = None
    try:
        backend.check_so_far(backend.resident(source))
    except (RuntimeError, IndexError, MemoryError) as error:
        own = type(error), str(error)
    problem = channel.agree(op, peer, node.input(1).value, moved.dtype, moved.dims, own and own[1])
    if own or problem:
        backend.checks.spoil(buffer, own or (RuntimeError, problem))
    elif plan is not None:
        backend.submit(plan, [source, target], nbytes(source) + nbytes(node))
        backend.flush()  # the other ranks wait for it
    settle(node, target.storage)
    channel.conclude()
    return 0


cdef int emit_outputs(Sink sink, Backend backend, Node node) except -1:
    """Compute those of several outputs that are alive and have no value yet."""
    cdef list outputs = [node.awaited(i) for i in range(len(node.likes))], targets = []
    cdef Node output, like, target
    if node.primitive.kind == Kind.CALL:
        for output in outputs:
            if output is not None:
                take_strides(output, node.input(output.position))
                emit_view(output, node.input(output.position))
        return 0
    for output, like in zip(outputs, node.likes):
        targets.append(None if output is None else fresh(sink, backend, node, like))
    if any([target is not None and target.size for target in targets]):
        launch(sink, backend, node, 0, tuple(targets))
    for output, target in zip(outputs, targets):
        # While the plan was made, a signal handler may have evaluated it.
        if output is not None and not output.evaluated:
            take_strides(output, target)
            settle(output, target.storage)
    return 0


cdef int emit_node(Sink sink, Node node) except -1:
    """Queue the commands of a node that neither fuses nor is a view."""
    cdef Backend backend = backend_for(node)
    cdef int kind = node.primitive.kind
    cdef Node target
    if node.likes is not None:
        return emit_outputs(sink, backend, node)
    if kind == Kind.EXCHANGE:
        return emit_exchange(sink, backend, node)
    if node.size == 0:
        target = fresh(sink, backend, node, node)
    elif Kind.KERNEL <= kind <= Kind.GATHER:
        target = fresh(sink, backend, node, node)
        launch(sink, backend, node, 0, (target,))
    elif kind in (Kind.UPDATE, Kind.SCATTER):
        target = updated(sink, backend, node)
        launch(sink, backend, node, 1, (target,))
    elif kind == Kind.ASSIGN:
        target = assigned(sink, backend, node)
    elif kind == Kind.CONCATENATE:
        target = concatenated(sink, backend, node)
    else:
        target = copy_of_first_input(sink, backend, node)  # a view that its layout does not allow
    backend.drop_stale_copy(target.storage)
    settle(node, target.storage)
    return 0
