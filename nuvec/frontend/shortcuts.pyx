"""Builds an operation's nodes again without running its Python, for arguments of a known kind.

What an operation builds depends on its constants, on the shapes and dtypes of its arrays, and on
the default stream. A call that does anything else, such as reading a value, is not remembered.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from nuvec.core.device cimport Stream, current_stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.graph cimport forbidden_count, since
from nuvec.core.node cimport Node, is_watching, reserve_serials, user_site
from nuvec.core.primitive cimport Kind
from nuvec.core.signature cimport Signature
from nuvec.frontend.array cimport array, wrap

cdef int MAX_GRAPHS = 64, MAX_NODES = 48, MAX_ITEMS = 16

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
        return len(value) <= MAX_ITEMS and depth <= 2 and describe_items(
            value if kind is tuple else tuple(value), nodes, depth)
    probe.add(OBJECT)
    probe.add(<size_t><PyObject*>value)
    return value is None or kind is bool or kind is str or kind is Dtype or kind is Stream


cdef bint describe_items(tuple items, list nodes, int depth) except -1:
    for item in items:
        if not describe(item, nodes, depth + 1):
            return False
    return True


cdef object without_arrays(object value):
    if type(value) is tuple or type(value) is list:
        return [without_arrays(item) for item in value]
    return None if type(value) is array else value


cdef Graph graph_of(list results, list arguments, uint64_t first_serial, int most_nodes):
    """How `results` were built, or None if they need more than the arguments and new literals."""
    cdef set given = set(arguments)
    cdef list body = since(results, first_serial, False)
    cdef Node node
    if len(given) < len(arguments) or len(body) > most_nodes:
        return None
    cdef Graph graph = Graph(arguments, body, results)
    for node in graph.constants:
        if not node.literal or node.serial < first_serial:
            return None
    return None if <int>Kind.COMPILED in [node.primitive.kind for node in body] else graph


cdef list replayed(Graph graph, list nodes):
    """Extends the arguments to all the values, as if the caller's line had built them."""
    cdef Py_ssize_t i
    if graph.constants:
        nodes += graph.constants
    graph.replay(nodes, reserve_serials(len(graph.steps)), False)
    site = None
    for i in range(len(nodes) - len(graph.steps), len(nodes)):
        if (<Node>nodes[i]).site is not None:
            (<Node>nodes[i]).site = site = site or user_site()
    return nodes


@cython.final
cdef class Shortcuts:
    """The graphs of one function from arrays and constants to an array, or a list of them."""

    cdef object function
    cdef dict graphs  # each with what its key names by address

    def __cinit__(self, function):
        self.function, self.graphs = function, {}

    def call(self, tuple args not None, dict kwargs not None):
        cdef list nodes = []
        cdef tuple found
        cdef Stream stream = current_stream()
        cdef Graph graph = None
        probe.start(None, None)
        probe.add(<size_t><PyObject*>stream)
        cdef bint known = describe(args, nodes, 0)
        if kwargs:
            for name, value in kwargs.items():
                known = known and describe(name, nodes, 0) and describe(value, nodes, 1)
        if not known or is_watching():
            return self.function(*args, **kwargs)
        found = self.graphs.get(probe)
        if found is not None:
            graph = found[0]
            replayed(graph, nodes)
            return ([wrap(nodes[i]) for i in graph.results] if found[1]
                    else wrap(nodes[graph.results[0]]))

        key = probe.kept()
        cdef uint64_t first_serial = reserve_serials(0), forbidden = forbidden_count()
        result = self.function(*args, **kwargs)
        cdef bint is_list = type(result) is list
        if (is_list or type(result) is array) and forbidden_count() == forbidden:
            graph = graph_of([(<array?>a).node for a in (result if is_list else [result])], nodes,
                             first_serial, MAX_NODES)
        if graph is not None:
            if len(self.graphs) >= MAX_GRAPHS:
                self.graphs.clear()
            self.graphs[key] = graph, is_list, stream, without_arrays([args, *kwargs.items()])
        return wrap((<array>result).node) if type(result) is array else result
