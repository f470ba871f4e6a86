from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cdef enum:
    UNPLACED = -1
    FOREVER = 1 << 30

cdef struct Value:
    int64_t size
    int first, last  # the steps between which it is live
    int host  # the buffer that it lies in
    int64_t start

cdef int assign(vector[Value]& values, vector[int64_t]& capacities) except -1
cdef int64_t live_peak(vector[Value]& values, int steps) except -1
