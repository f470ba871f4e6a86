"""Builds the derivative of a tape that recurs without running the rules' Python.

What a rule builds depends on its node, and on what each input is: its type, its stream, and its
primitive if it is traced. A tape with a rule of the user's, or with a body, is never remembered.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from nuvec.core.device cimport current_stream
from nuvec.core.graph cimport forbidden_count, Graph
from nuvec.core.node cimport Node, is_watching, reserve_serials
from nuvec.core.primitive cimport Kind
from nuvec.core.signature cimport Signature
from nuvec.frontend.shortcuts cimport graph_of, replayed

from nuvec.core.node import running_transforms

cdef int MAX_SEEN = 1024, MAX_NODES = 1 << 16  # the latter of all graphs together

cdef set seen = set()  # the hashes of keys
cdef dict graphs = {}  # by key; None for one that cannot be remembered
cdef int node_count = 0


cdef int refer(Node node, Signature key, dict numbers, list kept) except -1:
    """Add a value to the key: its number, and at first sight what it is."""
    cdef int axis
    number = numbers.get(node)
    if number is not None:
        return key.add(number)
    numbers[node] = len(numbers)
    key.add(~(node.ndim << 16 | <int>node.dtype.code << 8 | node.literal << 1 | node.traced()))
    for axis in range(node.ndim):
        key.add(node.shape[axis])
    if node.traced():
        key.add(<size_t><PyObject*>node.primitive)
    kept.append(node.stream)
    return 0


cdef Signature key_of(dict steps, list ends, dict numbers):
    """None if the tape cannot have one. `numbers` gets every node that the rules may read."""
    cdef Signature key = Signature()
    cdef list kept = [current_stream()], sources
    cdef Node node, source
    cdef int position
    for node in ends:
        refer(node, key, numbers, kept)
    for node, sources in steps.items():
        if node.primitive.kind in (Kind.EXCHANGE, Kind.CALL, Kind.CONTROL):
            return None
        key.add(len(sources) << 32 | node.position)
        kept.append(node.params)
        refer(node, key, numbers, kept)
        for source in sources:
            refer(source, key, numbers, kept)
        for position in range(len(node.likes or ())):
            refer(node.output(position), key, numbers, kept)
    key.params = tuple(kept)
    return key


cdef list remembered(derive, dict steps, list arguments, list outputs, list cotangents):
    """The nodes that `derive()` gives, from a graph once the same tape has been seen twice."""
    global node_count
    # Under another transform, a derivative is mostly built once.
    if running_transforms() > 1 or is_watching() or 4 * len(steps) > MAX_NODES:
        return derive()
    cdef dict numbers = {}
    cdef Signature key = key_of(steps, arguments + outputs + cotangents, numbers)
    if key is None:
        return derive()
    key.add(len(arguments) << 32 | len(outputs))
    cdef Graph graph = graphs.get(key)
    if graph is not None:
        values = replayed(graph, list(numbers))
        return [values[i] for i in graph.results]
    if key in graphs or hash(key) not in seen:
        if len(seen) >= MAX_SEEN:
            seen.clear()
        seen.add(hash(key))
        return derive()

    cdef uint64_t first_serial = reserve_serials(0), forbidden = forbidden_count()
    cdef list results = derive()
    if forbidden_count() == forbidden:
        graph = graph_of(results, list(numbers), first_serial, MAX_NODES)
    cdef int size = len(numbers) if graph is None else len(numbers) + len(graph.steps)
    if node_count + size > MAX_NODES:
        graphs.clear()
        node_count = 0
    graphs[key] = graph
    node_count += size
    return results
