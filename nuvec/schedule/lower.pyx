"""From nodes to plans. A signature holds all that a planner may look at, so plans are reused.

Offsets and the values of literals are not part of it: a new slice or learning rate plans nothing.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from nuvec.core.layout cimport to_tuple
from nuvec.core.node cimport origin
from nuvec.core.primitive cimport Kind
from nuvec.core.signature cimport Signature
from nuvec.schedule.axes cimport same_dims
from nuvec.schedule.defer cimport LEAST_SIZE

from nuvec.lowering.deferred import Member, Subgraph
from nuvec.lowering.groups import plan_group, plan_scatter
from nuvec.lowering.operands import Instruction, Operand, Program

cdef Signature probe = Signature()
cdef Plan TAKES_EPILOGUE = Plan([], []), TAKES_NONE = Plan([], [])


cdef inline int describe(Node node) except -1:
    cdef int axis
    probe.add(
        node.ndim << 16 | <int>node.dtype.code << 8 | node.literal << 1 | (node.offset % 16 == 0))
    for axis in range(node.ndim):
        probe.add(node.shape[axis])
        probe.add(node.strides[axis])
    return 0


cdef object operand(Node node, int slot):
    return Operand(slot, node.dtype, node.dims, to_tuple(node.strides, node.ndim),
                   node.offset % 16 == 0, node.literal)


cdef int slot_of(list inputs, int number) except -1:
    """That of the first large input with the same memory, so that a kernel reads them once."""
    cdef Node other, node = inputs[number]
    cdef int slot
    for slot in range(number if node.size >= LEAST_SIZE and node.storage is not None else 0):
        other = inputs[slot]
        if other.storage is node.storage and other.offset == node.offset:
            return slot
    return number


cdef int describe_inputs(list inputs) except -1:
    cdef int number
    for number in range(len(inputs)):
        describe(inputs[number])
        probe.add(slot_of(inputs, number))
    return 0


cdef Plan keep(Backend backend, Signature key, Plan plan):
    if not plan.provisional:
        backend.remember(key, plan)
    return plan


cdef int describe_members(list nodes, Node whole) except -1:
    cdef Node node
    cdef int64_t word
    cdef int i, kind
    for node in nodes:
        kind = node.primitive.kind
        if kind == Kind.ELEMENTWISE:
            word = node.primitive.code << 8 | <int>node.dtype.code
            for i in range(node.arity):
                word = word << 12 | node.input(i).number
            probe.add((word << 2 | node.arity) << 1 | same_dims(node, whole))
            if not same_dims(node, whole):
                describe(node)
            continue
        probe.add(-<int64_t><PyObject*>node.primitive)
        probe.add(node.arity)
        for i in range(node.arity):
            probe.add(node.input(i).number)
        describe(node)
        describe(node.input(0))
        if kind not in (Kind.IDENTITY, Kind.RESHAPE, Kind.BROADCAST):
            probe.params = probe.params, node.params, node.site if kind == Kind.GATHER else None
    return 0


cdef object member(Node node):
    return Member(node.primitive.name, node.primitive.kind, node.dtype,
                  tuple([node.input(i).number for i in range(node.arity)]), node.dims,
                  to_tuple(node.strides, node.ndim), node.params, origin(node.site))


cdef object subgraph(list inputs, list deferred, list members):
    return Subgraph([operand(node, slot_of(inputs, i)) for i, node in enumerate(inputs)],
                    [member(node) for node in deferred], [member(node) for node in members])


cdef Plan group_plan(Backend backend, list inputs, list deferred, list members, list outputs,
                     Node whole):
    """The plan over the slots `inputs` and `outputs`. Each value has its `number`."""
    cdef Node node
    cdef int axis
    probe.start(None, None)
    probe.add(((<int64_t>len(inputs) << 12 | len(deferred)) << 12 | len(members)) << 8 | whole.ndim)
    for axis in range(whole.ndim):
        probe.add(whole.shape[axis])
    describe_inputs(inputs)
    describe_members(deferred, whole)
    describe_members(members, whole)
    for node in outputs:
        probe.add(node.number)
        describe(node)
    cdef Plan plan = backend.known_plan(probe)
    if plan is not None:
        return plan
    key, graph = probe.kept(), subgraph(inputs, deferred, members)
    stored = [(node.number, operand(node, len(inputs) + i)) for i, node in enumerate(outputs)]
    planner = backend.planner(len(inputs) + len(outputs))
    return keep(backend, key, plan_group(planner, graph, whole.size, stored))


cdef Plan scatter_plan(Backend backend, Node node, list inputs, list deferred, Node target):
    """The plan over the slots `inputs`, the indices and `target`. The updates are deferred."""
    cdef Node source, indices = node.input(1), updates = node.input(2)
    probe.start(node.primitive, node.params)
    probe.add(-len(inputs) - 2)
    describe_inputs(inputs)
    for source in (indices, target, updates):
        describe(source)
    describe_members(deferred, updates)
    cdef Plan plan = backend.known_plan(probe)
    if plan is not None:
        return plan
    key, graph, slot = probe.kept(), subgraph(inputs, deferred, []), len(inputs)
    return keep(backend, key, plan_scatter(
        backend.planner(slot + 2), graph, operand(indices, slot), operand(target, slot + 1),
        node.params))


cdef Plan copy_plan(Backend backend, Node source, Node target, bint window):
    probe.start(None, None)
    probe.add(-1 - window)
    describe(source)
    describe(target)
    cdef Plan plan = backend.known_plan(probe)
    if plan is not None:
        return plan
    key = probe.kept()
    program = Program(target.dims, (operand(source, 0).broadcast(target.dims),),
                      (Instruction("Copy", source.dtype, (0,)),), ((1, operand(target, 1)),))
    return keep(backend, key, backend.planner(2).plan_program(program, window))


cdef Plan kernel_plan(Backend backend, Node node, object params, list slots, int slot):
    """The outputs start at `slot`. An unread one is None, and takes no slot in the plan."""
    cdef Node source
    probe.start(node.primitive, params)
    probe.add(slot)
    for source in slots:
        if source is None:
            probe.add(-1)
        else:
            describe(source)
    cdef Plan plan = backend.known_plan(probe)
    if plan is not None:
        return plan
    key = probe.kept()
    inputs, targets = slots[:slot], slots[slot:]
    planner = backend.planner(len(slots) - targets.count(None))
    planner.origin, outputs = origin(node.site), []
    for source, like in zip(targets, node.likes or targets):
        outputs.append(
            planner.unread(operand(like, 0)) if source is None else operand(source, slot))
        slot += source is not None
    return keep(backend, key, planner.plan_primitive(
        node.primitive.name, [operand(source, i) for i, source in enumerate(inputs)], outputs,
        params))


cdef bint kernel_takes_epilogue(Backend backend, Node node) except -1:
    """For a matmul whose inputs are stored. An empty plan remembers the answer."""
    cdef Node source
    cdef int i
    probe.start(node.primitive, node.params)
    probe.add(-1)
    for i in range(node.arity):
        describe(node.input(i))
    describe(node)
    cdef Plan plan = backend.known_plan(probe)
    if plan is None:
        key = probe.kept()
        *inputs, out = [operand(source, i) for i, source in enumerate((*node.operands, node))]
        planner = backend.planner(node.arity + 1)
        planner.origin = origin(node.site)
        takes = planner.takes_epilogue(node.primitive.name, inputs, out, node.params)
        plan = keep(backend, key, TAKES_EPILOGUE if takes else TAKES_NONE)
    return plan is TAKES_EPILOGUE
