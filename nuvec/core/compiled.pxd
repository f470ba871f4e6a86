from nuvec.core.graph cimport Graph
from nuvec.core.node cimport Node

cdef int prepare(Graph graph, bint is_body) except -1
cdef list call(Graph graph, list arguments)
cdef bint wants_script(Node operation) except -1
cdef list awaited_outputs(Node operation)
cdef list with_constants(Node operation, list inputs)
cdef list expand(Node operation)
