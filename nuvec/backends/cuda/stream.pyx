"""Python's side of `stream.h` and `graph.h`."""

cimport cython
from libc.stdint cimport uint64_t

from nuvec.runtime.command cimport Command

cdef extern from "graph.h" namespace "nuvec::cuda" nogil:
    cdef struct Api:
        pass

    cdef struct Spares:
        pass

    cdef struct Lane:
        void* handle

    cdef cppclass NativeStream "nuvec::cuda::Stream":
        Api api
        Lane own
        void* context
        void** events
        uint64_t finished()
        const char* broken()
        bint wait(uint64_t ticket, int milliseconds)
        const char* download(void* target, const void* source, size_t bytes)

    const int kEvents, kLanes, kMostBranching
    const char* run_launch(const Command*)
    const char* run_task(const Command*)
    const char* run_tasks(const Command*)
    const char* run_upload(const Command*)
    const char* run_early_upload(const Command*)
    const char* run_fence(const Command*)
    const char* run_stamp(const Command*)
    const char* run_multiply(const Command*)
    const char* run_convolve(const Command*)
    const char* run_transform(const Command*)
    const char* run_routine(const Command*)
    const char* run_exchange(const Command*)
    const char* run_replay(const Command*)
    void* capture(NativeStream* stream, const Spares* spares, const Command* first) except +

EVENTS, SPARE_STREAMS, SPARE_EVENTS = kEvents, kLanes, kMostBranching
FUNCTIONS = ("cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel", "cuMemcpyHtoDAsync_v2",
             "cuMemcpyDtoH_v2", "cuEventRecord", "cuEventQuery", "cuStreamWaitEvent",
             "cuGetErrorString", "cuStreamBeginCapture_v2", "cuStreamEndCapture",
             "cuGraphInstantiateWithFlags", "cuGraphDestroy", "cuGraphLaunch",
             "cuStreamWriteValue32_v2")
RUNNERS = {"launch": <size_t>run_launch, "upload": <size_t>run_upload,
           "task": <size_t>run_task, "tasks": <size_t>run_tasks,
           "fence": <size_t>run_fence, "multiply": <size_t>run_multiply,
           "transform": <size_t>run_transform, "stamp": <size_t>run_stamp,
           "exchange": <size_t>run_exchange, "early_upload": <size_t>run_early_upload,
           "replay": <size_t>run_replay, "routine": <size_t>run_routine,
           "convolve": <size_t>run_convolve}


cdef int check(const char* failure) except -1:
    if failure != NULL:
        raise RuntimeError(failure.decode(errors="replace"))
    return 0


@cython.final
cdef class Stream:
    """A CUDA stream and its fences. It is never freed: a worker thread may outlive Python."""

    cdef NativeStream* native

    def __cinit__(self, list functions not None, size_t context, size_t handle,
                  list events not None):
        cdef int i
        self.native = new NativeStream()
        self.native.context, self.native.own.handle = <void*>context, <void*>handle
        for i in range(len(FUNCTIONS)):
            (<size_t*>&self.native.api)[i] = functions[i]
        for i in range(kEvents):
            self.native.events[i] = <void*><size_t>events[i]

    @property
    def address(self):
        return <size_t>self.native

    def finished(self):
        return self.native.finished()

    def wait(self, uint64_t ticket, int milliseconds):
        cdef bint done
        with nogil:
            done = self.native.wait(ticket, milliseconds)
        check(self.native.broken())
        return done

    def capture(self, bytes spares not None, size_t first):
        """The graph of the commands from that address on, or 0."""
        return <size_t>capture(self.native, <Spares*><char*>spares, <Command*>first)

    def download(self, size_t target, size_t source, size_t nbytes):
        cdef const char* failure
        with nogil:
            failure = self.native.download(<void*>target, <void*>source, nbytes)
        check(failure)
