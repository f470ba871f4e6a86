from libc.stdint cimport uint64_t

from nuvec.core.graph cimport Graph


cdef Graph graph_of(list results, list arguments, uint64_t first_serial, int most_nodes)
cdef list replayed(Graph graph, list nodes)
