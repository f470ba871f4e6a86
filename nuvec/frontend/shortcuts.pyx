"""Builds an operation's nodes again without running its Python, for arguments of a known kind.

What an operation builds depends on its constants, on the shapes and dtypes of its arrays, and on
the default stream. A call that does anything else, such as reading a value, is not remembered.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from nuvec.core.device cimport Stream, current_stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.node cimport Node, new_leaf, new_node, reserve_serials
from nuvec.core.signature cimport Signature
from nuvec.frontend.array cimport array, wrap
from nuvec.schedule.evaluate cimport evaluation_count

cdef int MAX_ROUTES = 64, MAX_NODES = 48, MAX_ITEMS = 16

cdef enum Tag:
    ARRAY, INTEGER, REAL, OBJECT, TUPLE, LIST

cdef Signature probe = Signature()


cdef bint describe(object value, list nodes, int depth) except -1:
    """Add an argument to `probe`, and its arrays to `nodes`. False for one of an unknown kind."""
    cdef type kind = type(value)
    cdef Node node
    cdef int64_t word
    cdef double real
    cdef int overflow = 0, axis
    if kind is array:
        node = (<array>value).node
        nodes.append(node)
        probe.add(ARRAY | node.traced() << 4 | <int>node.dtype.code << 8 | node.ndim << 16)
        for axis in range(node.ndim):
            probe.add(node.shape[axis])
        return True
    if kind is int:
        probe.add(INTEGER)
        probe.add(PyLong_AsLongLongAndOverflow(value, &overflow))
        return not overflow
    if kind is float:
        real = value
        memcpy(&word, &real, 8)
        probe.add(REAL)
        probe.add(word)
        return True
    if kind is tuple or kind is list:
        probe.add((TUPLE if kind is tuple else LIST) | len(value) << 8)
        if len(value) > MAX_ITEMS or depth > 2:
            return False
        for item in value:
            if not describe(item, nodes, depth + 1):
                return False
        return True
    probe.add(OBJECT)
    probe.add(<size_t><PyObject*>value)
    return value is None or kind is bool or kind is str or kind is Dtype or kind is Stream


cdef object without_arrays(object value):
    if type(value) is tuple or type(value) is list:
        return [without_arrays(item) for item in value]
    return None if type(value) is array else value


@cython.final
cdef class Route:
    """Nodes to build. Positions number the arguments, then the literals, then the steps."""

    cdef list literals, steps
    cdef vector[int] edges
    cdef int result
    cdef object named  # what the key names by its address

    cdef Node follow(self, list values):
        cdef PyObject* inputs[16]
        cdef Node step
        cdef size_t at = 0
        cdef int i
        values += self.literals
        for step in self.steps:
            for i in range(self.edges[at]):
                inputs[i] = <PyObject*>values[self.edges[at + 1 + i]]
            values.append(new_node(step.primitive, step.dtype, step.shape, step.ndim, inputs,
                                   self.edges[at], step.stream))
            at += 1 + self.edges[at]
        return values[self.result]


cdef Route route_to(Node result, list arguments, uint64_t first_serial):
    """How `result` was built, or None if it needs more than the arguments and literals."""
    cdef dict position = {node: i for i, node in enumerate(arguments)}, built = {}
    cdef list pending = [result]
    cdef Route route = Route.__new__(Route)
    cdef Node node, step
    if len(position) < len(arguments):
        return None
    route.literals, route.steps = [], []
    while pending:
        node = pending.pop()
        if node in position or node.serial in built:
            continue
        if node.serial < first_serial or len(built) == MAX_NODES or node.arity > 16:
            return None
        if node.arity:
            built[node.serial] = node
            pending += node.operands
        elif node.literal:
            position[node] = len(position)
            route.literals.append(node)
        else:
            return None
    for serial in sorted(built):
        node = built[serial]
        position[node] = len(position)
        step = new_leaf(node.dtype, node.shape, node.ndim)
        step.primitive, step.stream = node.primitive, node.stream
        route.steps.append(step)
        route.edges.push_back(node.arity)
        for source in node.operands:
            route.edges.push_back(position[source])
    route.result = position[result]
    return route


@cython.final
cdef class Shortcuts:
    """The routes of one function from arrays and constants to an array."""

    cdef object function
    cdef dict routes

    def __cinit__(self, function):
        self.function, self.routes = function, {}

    def call(self, tuple args not None, dict kwargs not None):
        cdef list nodes = []
        cdef Stream stream = current_stream()
        cdef Route route
        probe.start(None)
        probe.add(<size_t><PyObject*>stream)
        cdef bint known = describe(args, nodes, 0)
        for name, value in kwargs.items():
            known = known and describe(name, nodes, 0) and describe(value, nodes, 1)
        if not known:
            return self.function(*args, **kwargs)
        route = self.routes.get(probe)
        if route is not None:
            return wrap(route.follow(nodes))

        key = probe.kept()
        cdef uint64_t first_serial = reserve_serials(0), evaluations = evaluation_count()
        result = self.function(*args, **kwargs)
        if type(result) is array and evaluation_count() == evaluations:
            route = route_to((<array>result).node, nodes, first_serial)
        if route is not None:
            route.named = (stream, without_arrays([args, *kwargs.items()]))
            if len(self.routes) >= MAX_ROUTES:
                self.routes.clear()
            self.routes[key] = route
        return wrap((<array>result).node) if type(result) is array else result
