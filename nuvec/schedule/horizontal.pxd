from nuvec.runtime.backend cimport Backend
from nuvec.schedule.listing cimport Listing

cdef int fuse_horizontally(Backend backend, Listing listing) except -1
