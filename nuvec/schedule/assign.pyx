"""Buffer assignment by liveness: values that are never live together share memory."""

from libcpp.algorithm cimport sort
from libcpp.pair cimport pair

from nuvec.runtime.allocator cimport block_size


cdef inline int64_t aligned(int64_t offset, int64_t size) noexcept:
    """As an allocator would align it. Libraries want 256 bytes for their work spaces."""
    cdef int64_t unit = 256 if size > 256 else 64
    return (offset + unit - 1) // unit * unit


cdef int64_t tightest_gap(Value value, vector[Value]& tenants, int64_t capacity,
                          int64_t* spare) noexcept:
    """Its start in a buffer whose `tenants` are sorted by theirs, if that leaves less `spare`."""
    cdef int64_t free_from = 0, start, end, found = -1
    cdef size_t i
    for i in range(tenants.size() + 1):
        if i < tenants.size() and (tenants[i].last < value.first or value.last < tenants[i].first):
            continue
        start = aligned(free_from, value.size)
        end = tenants[i].start if i < tenants.size() else capacity
        if 0 <= end - start - value.size < spare[0]:
            found, spare[0] = start, end - start - value.size
        if i < tenants.size():
            free_from = max(free_from, end + tenants[i].size)
    return found


cdef int assign(vector[Value]& values, vector[int64_t]& capacities) except -1:
    """Place each unplaced value, the largest first, in the tightest gap or else a new buffer.

    The buffers have the sizes of ordinary arrays, so they come from the allocator's cache.
    """
    cdef vector[vector[Value]] tenants = vector[vector[Value]](capacities.size())
    cdef vector[pair[int64_t, int]] by_size
    cdef Value* value
    cdef int64_t start, spare
    cdef int i, host, at
    for i in range(<int>values.size()):
        if values[i].host == UNPLACED:
            by_size.push_back(pair[int64_t, int](-values[i].size, i))
        else:
            tenants[values[i].host].push_back(values[i])
    sort(by_size.begin(), by_size.end())
    for i in range(<int>by_size.size()):
        value, spare = &values[by_size[i].second], <int64_t>1 << 62
        for host in range(<int>capacities.size()):
            if capacities[host] >= value.size and spare:
                start = tightest_gap(value[0], tenants[host], capacities[host], &spare)
                if start >= 0:
                    value.host, value.start = host, start
        if value.host == UNPLACED:
            value.host, value.start = capacities.size(), 0
            capacities.push_back(block_size(value.size))
            tenants.resize(capacities.size())
        at = tenants[value.host].size()
        while at and tenants[value.host][at - 1].start > value.start:
            at -= 1
        tenants[value.host].insert(tenants[value.host].begin() + at, value[0])
    return 0


cdef int64_t live_peak(vector[Value]& values, int steps) except -1:
    """The most bytes beyond those live at the start, if each value has a block while it is live."""
    cdef vector[int64_t] changes = vector[int64_t](steps + 2)
    cdef int64_t live = 0, peak = 0, change
    cdef Value value
    for value in values:
        if value.first >= 0:
            changes[value.first] += block_size(value.size)
        if value.last != FOREVER:
            changes[value.last + 1] -= block_size(value.size)
    for change in changes:
        live += change
        peak = max(peak, live)
    return peak
