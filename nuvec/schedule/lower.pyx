"""From nodes to plans. A signature holds all that a planner may look at, so plans are reused.

Offsets and the values of literals are not part of it: a new slice or learning rate plans nothing.
"""

from libc.stdint cimport int64_t

from nuvec.core.layout cimport to_tuple
from nuvec.core.node cimport origin
from nuvec.core.primitive cimport Kind
from nuvec.core.signature cimport Signature

from nuvec.lowering.operands import Instruction, Operand, Program
from nuvec.lowering.passes import plan_region
from nuvec.lowering.region import Member, Walk, region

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


cdef Plan group_plan(Backend backend, list members, list inputs, list outputs, Node whole,
                     dict reduced):
    """The plan over the slots `inputs` and `outputs`. Each value has its `number`."""
    cdef Node node
    cdef int64_t word
    cdef int i
    probe.start(None, None if reduced is None else tuple([
        (node.primitive, node.params) for node in members
        if node.primitive.kind != Kind.ELEMENTWISE]))
    probe.add(len(inputs) << 32 | len(members) << 16 | len(outputs))
    for node in inputs:
        describe(node)
    for node in members:
        word = (node.primitive.code << 8 | <int>node.primitive.kind) << 8 | <int>node.dtype.code
        for i in range(node.arity):
            word = word << 12 | node.input(i).number
        probe.add(word << 2 | node.arity)
        if node.primitive.kind == Kind.REDUCTION:
            describe(node.input(0))
        if node.size != whole.size:
            describe(node)
    for node in outputs:
        probe.add(node.number)
        describe(node)
    cdef Plan plan = backend.known_plan(probe)
    if plan is not None:
        return plan
    key, planner = probe.kept(), backend.planner(len(inputs) + len(outputs))
    found = region(
        whole.dims, [operand(node, i) for i, node in enumerate(inputs)],
        [member(node, reduced.get(node, ()) if reduced else ()) for node in members],
        [(node.number, operand(node, len(inputs) + i)) for i, node in enumerate(outputs)])
    return keep(backend, key, plan_region(planner, found))


cdef object member(Node node, tuple axes):
    cdef int kind = node.primitive.kind
    cdef Node source = node.input(0)
    args = tuple([node.input(i).number for i in range(node.arity)])
    if kind != Kind.REDUCTION:
        op = node.primitive.name if kind == Kind.ELEMENTWISE else "Copy"
        return Member(Instruction(op, node.dtype, args), node.dims, axes)
    return Member(Instruction(node.primitive.name.lower(), node.dtype, args), node.dims, axes,
                  Walk(axes, to_tuple(source.strides, source.ndim), node.params.strategy))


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
