"""From nodes to plans. A signature holds all that a planner may look at, so plans are reused.

Offsets and the values of literals are not part of it: a new slice or learning rate plans nothing.
"""

from libc.stdint cimport int64_t

from nuvec.core.layout cimport to_tuple
from nuvec.core.node cimport origin
from nuvec.core.signature cimport Signature

from nuvec.lowering.operands import Instruction, Operand, Program

cdef Signature probe = Signature()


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


cdef Plan keep(Backend backend, Signature key, Plan plan):
    if not plan.provisional:
        backend.remember(key, plan)
    return plan


cdef Plan group_plan(Backend backend, list members, list inputs, list stored, Node reduction):
    """The plan over the slots `inputs`, `stored` and `reduction`. Each value has its `number`."""
    cdef Node node
    cdef int64_t word
    cdef int i
    if reduction is None:
        probe.start(None, None)
    else:
        probe.start(reduction.primitive, reduction.params)
    probe.add(len(inputs) << 32 | len(members) << 16 | len(stored))
    for node in inputs:
        describe(node)
    for node in members:
        word = node.primitive.code << 8 | <int>node.dtype.code
        for i in range(node.arity):
            word = word << 12 | node.input(i).number
        probe.add(word << 2 | node.arity)
    for node in stored:
        probe.add(node.number)
        describe(node)
    if reduction is not None:
        probe.add(reduction.input(0).number)
        describe(reduction.input(0))
        describe(reduction)
    cdef Plan plan = backend.known_plan(probe)
    return plan if plan is not None else keep(
        backend, probe.kept(), plan_group(backend, members, inputs, stored, reduction))


cdef Plan plan_group(Backend backend, list members, list inputs, list stored, Node reduction):
    cdef Node node, source = stored[0] if reduction is None else reduction.input(0)
    cdef int slots = len(inputs) + len(stored), i
    shape = source.dims
    program = Program(
        shape,
        tuple([operand(node, i).broadcast(shape) for i, node in enumerate(inputs)]),
        tuple([
            Instruction(node.primitive.name, node.dtype,
                        tuple([node.input(i).number for i in range(node.arity)]))
            for node in members]),
        tuple([(node.number, operand(node, len(inputs) + i)) for i, node in enumerate(stored)]))
    if reduction is None:
        return backend.planner(slots).plan_program(program, False)
    return backend.planner(slots + 1).plan_reduction(
        program, source.number, to_tuple(source.strides, source.ndim),
        reduction.primitive.name.lower(), reduction.params.axes, reduction.params.strategy,
        operand(reduction, slots))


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


cdef Plan primitive_plan(Backend backend, Node node, list inputs, list targets):
    """The plan over the slots `inputs` and `targets`, of which an unread one is None."""
    cdef Node source
    probe.start(node.primitive, node.params)
    for source in inputs:
        describe(source)
    for source in targets:
        if source is None:
            probe.add(-1)
        else:
            describe(source)
    cdef Plan plan = backend.known_plan(probe)
    if plan is not None:
        return plan
    key = probe.kept()
    cdef int slot = len(inputs)
    planner = backend.planner(slot + len(targets) - targets.count(None))
    planner.origin, outputs = origin(node.site), []
    for source, like in zip(targets, node.likes or targets):
        outputs.append(
            planner.unread(operand(like, 0)) if source is None else operand(source, slot))
        slot += source is not None
    return keep(backend, key, planner.plan_primitive(
        node.primitive.name, [operand(source, i) for i, source in enumerate(inputs)], outputs,
        node.params))
