from nuvec.core.node cimport Node

cdef int evaluate(list roots, bint synchronous) except -1
cdef Node evaluated(Node node, bint synchronous)
