from nuvec.backends.metal.shim cimport MetalRef, Shim


cdef class Object:
    cdef const Shim* shim
    cdef MetalRef handle


cdef class Gpu(Object):
    cdef readonly dict limits

    cdef Object own(self, MetalRef handle)
    cdef Object own_or_raise(self, MetalRef handle, char* error)
