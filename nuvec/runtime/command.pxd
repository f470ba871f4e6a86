from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from nuvec.core.storage cimport Block

cdef extern from "command.h" namespace "nuvec" nogil:
    ctypedef void* Run

    cdef struct Binding:
        Block* block
        int64_t offset

    cdef cppclass Command:
        Run run
        void* kernel
        uint64_t ticket
        int64_t work
        uint32_t groups[3]
        uint32_t threads[3]
        uint64_t reads, writes
        const uint64_t* sources
        int32_t count, param_bytes
        Binding* bindings
        char* params

    const int kMaxBindings

cdef extern from "queue.h" namespace "nuvec" nogil:
    cdef cppclass Queue:
        uint64_t submitted
        uint64_t completed()
        bint idle()
        uint64_t pending()
        Command* append(int count, int param_bytes) except +
        void reserve(int64_t commands, int64_t bytes) except +
        const char* take_failure()
        void flush() except +
        Command* take()
        void execute(Command* first)
        bint wait(uint64_t ticket, int milliseconds)
        Queue* successor() except +
        void discard()
