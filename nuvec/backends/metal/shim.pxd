from libc.stdint cimport uint32_t, uint64_t

cdef extern from "shim.h" nogil:
    ctypedef void* MetalRef
    ctypedef void (*Completion)(void*, const char*, double, double) noexcept nogil

    ctypedef struct Limits:
        char name[256]
        uint64_t max_buffer_length, working_set, threadgroup_memory, page_size, newest_language
        int unified_memory, apple7

    ctypedef struct Shim:
        void (*release)(MetalRef) noexcept nogil
        MetalRef (*device)() noexcept nogil
        void (*limits)(MetalRef, Limits*) noexcept nogil
        MetalRef (*queue)(MetalRef) noexcept nogil
        MetalRef (*buffer)(MetalRef, size_t) noexcept nogil
        MetalRef (*wrap)(MetalRef, void*, size_t) noexcept nogil
        void* (*contents)(MetalRef) noexcept nogil
        MetalRef (*residency)(MetalRef) noexcept nogil
        void (*use_residency)(MetalRef, MetalRef) noexcept nogil
        void (*set_resident)(MetalRef, MetalRef, int) noexcept nogil
        MetalRef (*library_from_file)(MetalRef, const char*, char**) noexcept nogil
        MetalRef (*library_from_source)(MetalRef, const char*, uint64_t, char**) noexcept nogil
        MetalRef (*pipeline)(MetalRef, MetalRef, const char*, char**) noexcept nogil
        void (*pipeline_limits)(MetalRef, size_t*, size_t*) noexcept nogil
        MetalRef (*event)(MetalRef) noexcept nogil
        void (*set_event)(MetalRef, uint64_t) noexcept nogil
        MetalRef (*commands)(MetalRef) noexcept nogil
        void (*wait_for_event)(MetalRef, MetalRef, uint64_t) noexcept nogil
        void (*signal_event)(MetalRef, MetalRef, uint64_t) noexcept nogil
        void (*commit)(MetalRef, Completion, void*) noexcept nogil
        MetalRef (*encoder)(MetalRef) noexcept nogil
        void (*set_pipeline)(MetalRef, MetalRef) noexcept nogil
        void (*set_buffer)(MetalRef, MetalRef, size_t, size_t) noexcept nogil
        void (*set_bytes)(MetalRef, const void*, size_t, size_t) noexcept nogil
        void (*dispatch)(MetalRef, const uint32_t*, const uint32_t*) noexcept nogil
        void (*barrier)(MetalRef) noexcept nogil
        void (*end_encoder)(MetalRef) noexcept nogil
