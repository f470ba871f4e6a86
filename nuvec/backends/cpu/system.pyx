"""What the CPU back end asks of the processor and the operating system."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdlib cimport free
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap
from posix.stdlib cimport posix_memalign

cdef extern from *:
    """
    #include <sys/mman.h>
    #if defined(__x86_64__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    #if defined(__aarch64__)
    #define HAS_NEON 1
    #else
    #define HAS_NEON 0
    #endif
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(address, size) madvise(address, size, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(address, size)
    #endif
    """
    bint HAS_AVX2, HAS_AVX512, HAS_NEON
    void prefer_huge_pages(void* address, size_t size)

# From here on memory is mapped, so that giving it back really returns it to the system.
cdef size_t MAPPED = 1 << 16
cdef size_t HUGE = 1 << 22


def levels():
    """The vector levels that this processor can run, from the narrowest to the widest."""
    usable = {"baseline": True, "neon": HAS_NEON, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [name for name in usable if usable[name]]


def obtain(size_t nbytes):
    """The address of that much memory, aligned to a cache line, or 0."""
    cdef void* address = NULL
    if nbytes < MAPPED:
        return 0 if posix_memalign(&address, 64, nbytes) else <size_t>address
    address = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)
    if address == MAP_FAILED:
        return 0
    if nbytes >= HUGE:
        prefer_huge_pages(address, nbytes)
    return <size_t>address


def give_back(size_t address, size_t nbytes):
    if nbytes < MAPPED:
        free(<void*>address)
    else:
        munmap(<void*>address, nbytes)


def capsule_address(capsule):
    """The function that a Cython module exports in `capsule`."""
    return <size_t>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
