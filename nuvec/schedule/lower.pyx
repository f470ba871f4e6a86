"""From nodes to plans. A signature holds all that a planner may look at, so plans are reused.

Offsets and the values of literals are not part of it: a new slice or learning rate plans nothing.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from nuvec.core.layout cimport to_tuple

from nuvec.runtime.task import Instruction, Operand, Program

cdef vector[int64_t] words


cdef inline void describe(Node node) noexcept:
    cdef int axis
    words.push_back(
        node.ndim << 16 | <int>node.dtype.code << 8 | node.literal << 1 | (node.offset % 16 == 0))
    for axis in range(node.ndim):
        words.push_back(node.shape[axis])
        words.push_back(node.strides[axis])


cdef inline bytes signature():
    return PyBytes_FromStringAndSize(<char*>words.data(), words.size() * sizeof(int64_t))


cdef object operand(Node node, int slot):
    return Operand(slot, node.dtype, node.dims, to_tuple(node.strides, node.ndim),
                   node.offset % 16 == 0, node.literal)


cdef Plan keep(Backend backend, object key, Plan plan):
    if not plan.provisional:
        backend.remember(key, plan)
    return plan


cdef Plan group_plan(Backend backend, list members, list inputs, list stored, Node reduction):
    """The plan over the slots `inputs`, `stored` and `reduction`. Each value has its `number`."""
    cdef Node node
    cdef int64_t word
    cdef int i
    words.clear()
    words.push_back(len(inputs) << 32 | len(members) << 16 | len(stored))
    for node in inputs:
        describe(node)
    for node in members:
        word = node.primitive.code << 8 | <int>node.dtype.code
        for i in range(node.arity):
            word = word << 12 | node.input(i).number
        words.push_back(word << 2 | node.arity)
    for node in stored:
        words.push_back(node.number)
        describe(node)
    if reduction is None:
        key = signature()
    else:
        words.push_back(reduction.input(0).number)
        describe(reduction.input(0))
        describe(reduction)
        key = (signature(), reduction.primitive.params)
    cdef Plan plan = backend.known_plan(key)
    return plan if plan is not None else keep(
        backend, key, plan_group(backend, members, inputs, stored, reduction))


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
        *reduction.primitive.params, operand(reduction, slots))


cdef Plan copy_plan(Backend backend, Node source, Node target, bint window):
    words.clear()
    words.push_back(-1 - window)
    describe(source)
    describe(target)
    key = signature()
    cdef Plan plan = backend.known_plan(key)
    if plan is not None:
        return plan
    program = Program(target.dims, (operand(source, 0).broadcast(target.dims),),
                      (Instruction("Copy", source.dtype, (0,)),), ((1, operand(target, 1)),))
    return keep(backend, key, backend.planner(2).plan_program(program, window))


cdef Plan primitive_plan(Backend backend, Node node, list inputs):
    cdef Node source
    words.clear()
    for source in inputs:
        describe(source)
    describe(node)
    key = (signature(), node.primitive.name, node.primitive.params)
    cdef Plan plan = backend.known_plan(key)
    if plan is not None:
        return plan
    planner = backend.planner(len(inputs) + 1)
    planner.origin = node.origin()
    return keep(backend, key, planner.plan_primitive(
        node.primitive.name, node.primitive.params,
        [operand(source, i) for i, source in enumerate(inputs)], operand(node, len(inputs))))
