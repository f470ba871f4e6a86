"""Give nodes storage, donated where possible, and queue the commands that fill it."""

from libc.stdint cimport int64_t, uint64_t

from nuvec.core cimport layout
from nuvec.core.device cimport backend_of
from nuvec.core.node cimport new_leaf, origin
from nuvec.core.primitive cimport Kind
from nuvec.core.storage cimport Buffer
from nuvec.runtime.plan cimport Plan
from nuvec.schedule.lower cimport copy_plan, group_plan, primitive_plan
from nuvec.schedule.order cimport window

cdef uint64_t numberings = 0
cdef Backend only_backend = None


cdef Backend redirect(Backend backend):
    """Give every node to that back end; None ends that. Returns the one before."""
    global only_backend
    before, only_backend = only_backend, backend
    return before


cdef Backend backend_for(Node node):
    return <Backend>backend_of(node.stream.device) if only_backend is None else only_backend


cdef inline int64_t nbytes(Node node) noexcept:
    return node.size * node.dtype.size


cdef Storage fresh(Backend backend, Node node):
    try:
        if not node.arity:
            return backend.storage_for_file(nbytes(node))
        return backend.new_storage(nbytes(node))
    except MemoryError as error:
        raise MemoryError(f"{error} They are for {node.primitive.name} of shape {node.dims}."
                          f"{origin(node.site)}") from None


cdef Node alias(Node like, Storage storage):
    """An evaluated stand-in for `like`, which itself stays lazy until its commands are queued."""
    cdef Node node = new_leaf(like.dtype, like.shape, like.ndim)
    cdef int axis
    for axis in range(node.ndim):
        node.strides[axis] = like.strides[axis]
    node.show(storage, 0)
    return node


cdef void settle(Node node, Storage storage) noexcept:
    node.show(storage, node.offset)
    if not node.traced():
        node.detach()


cdef bint is_private(Backend backend, Node source, int uses) noexcept:
    """Whether nothing but these `uses` can see the storage of `source`."""
    return (source.handles == 0 and source.consumers == uses and not source.literal
            and source.storage.nodes == 1 and backend.may_overwrite(source.storage))


cdef bint can_donate(Backend backend, Node source, int uses, Node target) noexcept:
    return (
        is_private(backend, source, uses) and source.offset == 0
        and source.storage.nbytes == nbytes(target)
        and source.dtype.size == target.dtype.size and source.ndim == target.ndim
        and source.size == target.size
        and layout.same_strides(target.shape, source.strides, target.strides, target.ndim))


cdef void drop_stale_copy(Backend backend, Storage storage) noexcept:
    if backend.host is backend:
        storage.remote = None
    else:
        storage.host = None


cdef Storage donation(Backend backend, Node target, list inputs, list taken):
    """The storage of an input that the group has finished reading when it writes `target`."""
    cdef Node source
    for source in inputs:
        if (source.waiting <= target.number
                and can_donate(backend, source, source.fused_uses, target)
                and source.storage not in taken):
            return source.storage
    return None


cdef int emit_group(list members, Node reduction) except -1:
    """Queue one kernel for element-wise `members` and, unless None, a reduction of one value."""
    global numberings
    cdef Node node, source, first = members[0] if members else reduction
    cdef Backend backend = backend_for(first)
    cdef list inputs = [], stored = [], storages = []
    cdef bint donating = reduction is None
    cdef int i, position
    numberings += 1
    for node in members:
        node.numbered = numberings
        donating &= not node.traced()
        if node.handles or node.consumers > node.fused_uses:
            stored.append(node)
    for node in members if members else (reduction,):
        for i in range(node.arity):
            source = node.input(i)
            if source.numbered != numberings:
                source.numbered, source.number, source.fused_uses = numberings, len(inputs), 0
                inputs.append(source)
    # For an input, `waiting` now becomes the number of the last value that reads it.
    position = len(inputs)
    for node in members:
        node.number, node.group = position, -1
        for i in range(node.arity):
            source = node.input(i)
            if source.evaluated:
                source.fused_uses += 1
                source.waiting = position
        position += 1
    if not stored and reduction is None:
        return 0

    cdef Storage storage
    cdef list slots = list(inputs)
    for node in stored:
        storage = donation(backend, node, inputs, storages) if donating else None
        storages.append(storage if storage is not None else fresh(backend, node))
    if reduction is not None:
        storages.append(fresh(backend, reduction))
    cdef Plan plan = group_plan(backend, members, inputs, stored, reduction)
    if reduction is not None:
        stored.append(reduction)
    for i in range(len(stored)):
        slots.append(alias(stored[i], storages[i]))
    source = first if members else first.input(0)
    backend.submit(plan, slots, source.size * (len(slots) * 4 + len(members)))
    for i in range(len(stored)):
        drop_stale_copy(backend, storages[i])
        settle(stored[i], storages[i])
    return 0


cdef int emit_view(Node node, Node source) except -1:
    if source.literal:
        node.literal, node.value, node.offset, node.evaluated = True, source.value, 0, True
        if not node.traced():
            node.detach()
    else:
        node.offset += source.offset
        settle(node, source.storage)
    return 0


cdef int copy(Backend backend, Node source, Node target, bint partial) except -1:
    if target.size:
        backend.submit(copy_plan(backend, source, target, partial), [source, target],
                       2 * nbytes(target))
    return 0


cdef Node copy_of_first_input(Backend backend, Node node):
    """A stand-in for `node` with input 0's values: in that input's own storage, if it is free."""
    cdef Node source = node.input(0), target
    if not node.traced() and can_donate(backend, source, 1, node):
        backend.resident(source)
        return alias(node, source.storage)
    target = alias(source, fresh(backend, node))
    layout.row_major(target.shape, target.ndim, target.strides)
    copy(backend, source, target, False)
    return target


cdef int emit_exchange(Backend backend, Node node) except -1:
    """No data moves unless the ranks agree on what they do, and each has valid data for it."""
    channel, op, peer = node.primitive.params
    cdef Node source = node.input(0), target = alias(node, fresh(backend, node))
    cdef Node moved = node if op == "recv" else source
    cdef Plan plan = primitive_plan(backend, node, [source]) if moved.size else None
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


cdef int emit_node(Node node) except -1:
    """Queue the commands of a node that neither fuses nor is a view."""
    cdef Backend backend = backend_for(node)
    cdef Kind kind = node.primitive.kind
    cdef list inputs = node.operands
    cdef Node target, part, source
    cdef int64_t start = 0
    cdef int axis
    if kind == Kind.EXCHANGE:
        return emit_exchange(backend, node)
    if node.size == 0:
        target = alias(node, fresh(backend, node))
    elif Kind.KERNEL <= kind <= Kind.UPDATE:
        if kind == Kind.UPDATE:
            del inputs[0]
        target = (alias(node, fresh(backend, node)) if kind != Kind.UPDATE
                  else copy_of_first_input(backend, node))
        plan, target.site = primitive_plan(backend, node, inputs), node.site
        for source in inputs:
            start += nbytes(source)
        backend.submit(plan, inputs + [target], start + nbytes(node))
    elif kind == Kind.ASSIGN:
        target = copy_of_first_input(backend, node)
        part = alias(inputs[1], target.storage)
        window(target, part, node.primitive.params[0], node.primitive.params[1])
        copy(backend, inputs[1], part, True)
    elif kind == Kind.CONCATENATE:
        axis = node.primitive.params[0]
        target = alias(node, fresh(backend, node))
        for source in inputs:
            part = alias(node, target.storage)
            part.shape[axis], part.size = source.shape[axis], source.size
            part.offset = start * node.strides[axis] * node.dtype.size
            copy(backend, source, part, start > 0)
            start += source.shape[axis]
    else:
        # A view that its input's layout does not allow.
        source = inputs[0]
        target = alias(source, fresh(backend, node))
        layout.row_major(target.shape, target.ndim, target.strides)
        copy(backend, source, target, False)
    drop_stale_copy(backend, target.storage)
    settle(node, target.storage)
    return 0
