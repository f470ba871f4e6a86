"""Metal's device, buffers, libraries and pipelines, each owned by a Python object."""

cimport cython
from libc.stdlib cimport free

from nuvec.backends.metal.shim cimport Limits


cdef class Object:
    def __dealloc__(self):
        if self.handle != NULL:
            self.shim.release(self.handle)

    @property
    def address(self):
        return <size_t>self.handle


@cython.final
cdef class Gpu(Object):
    """The system's default device, through the shim at that address."""

    def __cinit__(self, size_t shim):
        cdef Limits limits
        self.shim = <const Shim*>shim
        self.handle = self.shim.device()
        if self.handle == NULL:
            raise RuntimeError("Metal finds no GPU.")
        self.shim.limits(self.handle, &limits)
        self.limits = limits

    cdef Object own(self, MetalRef handle):
        if handle == NULL:
            return None
        cdef Object made = Object.__new__(Object)
        made.shim, made.handle = self.shim, handle
        return made

    cdef Object own_or_raise(self, MetalRef handle, char* error):
        if handle != NULL:
            return self.own(handle)
        text = error.decode(errors="replace")
        free(error)
        raise RuntimeError(text)

    def buffer(self, size_t length):
        """A new buffer, or None if there is no room."""
        return self.own(self.shim.buffer(self.handle, length))

    def wrap(self, size_t address, size_t length):
        """A buffer over whole pages of the host, or None if Metal refuses them."""
        return self.own(self.shim.wrap(self.handle, <void*>address, length))

    def contents(self, size_t buffer):
        """Where the CPU sees the buffer with that handle, or 0 if it cannot."""
        return <size_t>self.shim.contents(<MetalRef>buffer)

    def residency(self):
        """A new set of resident buffers, or None before macOS 15."""
        return self.own(self.shim.residency(self.handle))

    def set_resident(self, Object residency not None, Object buffer not None, bint resident):
        self.shim.set_resident(residency.handle, buffer.handle, resident)

    def library_from_file(self, const char* path):
        cdef char* error = NULL
        cdef MetalRef library
        with nogil:
            library = self.shim.library_from_file(self.handle, path, &error)
        return self.own_or_raise(library, error)

    def library_from_source(self, const char* source, size_t language):
        cdef char* error = NULL
        cdef MetalRef library
        with nogil:
            library = self.shim.library_from_source(self.handle, source, language, &error)
        return self.own_or_raise(library, error)

    def pipeline(self, Object library not None, const char* function):
        """The pipeline, the most threads that its groups may have, and its SIMD width."""
        cdef char* error = NULL
        cdef size_t max_threads = 0, simd_width = 0
        cdef MetalRef state
        with nogil:
            state = self.shim.pipeline(self.handle, library.handle, function, &error)
        owned = self.own_or_raise(state, error)
        self.shim.pipeline_limits(state, &max_threads, &simd_width)
        return owned, max_threads, simd_width
