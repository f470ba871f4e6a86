"""Encodes commands into Metal's command buffers, and follows their completion.

Dispatches share a concurrent encoder, with a barrier only before one that depends on another. Each
command buffer waits for an event that the one before it signals, since hazards are not tracked.
The `run_` functions are called without the GIL, by one thread at a time.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.deque cimport deque
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from nuvec.backends.metal.objects cimport Gpu, Object
from nuvec.backends.metal.shim cimport MetalRef, Shim
from nuvec.core.storage cimport Span, span_of
from nuvec.runtime.command cimport Command

cdef extern from *:
    """
    #include <chrono>
    #include <condition_variable>
    #include <mutex>
    struct Monitor : std::mutex {
      std::condition_variable_any changed;
      void notify() { changed.notify_all(); }
      bool wait(int milliseconds) {
        return changed.wait_for(*this, std::chrono::milliseconds(milliseconds)) ==
               std::cv_status::no_timeout;
      }
    };
    """
    cdef cppclass Monitor nogil:
        void lock()
        void unlock()
        void notify()
        bint wait(int milliseconds)

cdef enum:
    # A long evaluation is committed in parts of this many, so that the GPU starts on it early.
    MAX_DISPATCHES = 64
    # macOS ends a command buffer that runs long. This many bytes take a few milliseconds at most.
    MAX_WORK = 1 << 27
    SLOTS = 31

cdef struct Region:
    MetalRef buffer
    size_t offset

cdef struct Batch:  # a command buffer that is committed
    void* state
    uint64_t first, last  # tickets
    uint64_t signal
    double* times  # where its start and end go, or null
    bint done

cdef cppclass State:
    const Shim* shim
    MetalRef device, event
    # The command buffer that is open, and the blocks used since its latest barrier.
    MetalRef commands, encoder
    int dispatches
    int64_t work
    uint64_t first, signals
    vector[Span] read, written
    # Under the monitor's lock:
    Monitor monitor
    MetalRef queue, residency
    bint failed  # since the queue was made
    unordered_map[size_t, Region] regions  # by the address of a block
    deque[Batch] batches
    deque[pair[uint64_t, string]] failures
    uint64_t finished

cdef struct Launch:  # what a command's `kernel` points to
    State* state
    MetalRef pipeline

cdef struct Stamp:
    State* state
    double* times


cdef void completed(void* context, const char* error, double start, double end) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef State* s = <State*>batch.state
    s.monitor.lock()
    if error != NULL:
        s.failures.push_back(pair[uint64_t, string](batch.first, string(error)))
        s.failed = True
        # It may never have signalled, and its successor is waiting.
        s.shim.set_event(s.event, batch.signal)
    if batch.times != NULL:
        batch.times[0], batch.times[1] = start, end
    batch.done = True
    while not s.batches.empty() and s.batches.front().done:
        s.finished = s.batches.front().last
        s.batches.pop_front()
    s.monitor.notify()
    s.monitor.unlock()


cdef void renew_queue(State* s) noexcept nogil:
    """After a failure macOS may ignore all that a queue commits. The event orders two queues."""
    cdef MetalRef queue = s.shim.queue(s.device)
    if queue != NULL:
        if s.residency != NULL:
            s.shim.use_residency(queue, s.residency)
        s.shim.release(s.queue)
        s.queue, s.failed = queue, False


cdef void begin(State* s, uint64_t ticket) noexcept nogil:
    if s.commands == NULL:
        s.monitor.lock()
        if s.failed:
            renew_queue(s)
        s.monitor.unlock()
        s.commands, s.first = s.shim.commands(s.queue), ticket
        if s.signals:
            s.shim.wait_for_event(s.commands, s.event, s.signals)


cdef void commit(State* s, uint64_t ticket, double* times=NULL) noexcept nogil:
    cdef Batch batch
    if s.encoder != NULL:
        s.shim.end_encoder(s.encoder)
        s.shim.release(s.encoder)
    s.signals += 1
    s.shim.signal_event(s.commands, s.event, s.signals)
    batch.state, batch.first, batch.last = s, s.first, ticket
    batch.signal, batch.times, batch.done = s.signals, times, False
    s.monitor.lock()
    s.batches.push_back(batch)
    cdef Batch* queued = &s.batches.back()
    s.monitor.unlock()
    s.shim.commit(s.commands, completed, queued)
    s.shim.release(s.commands)
    s.commands = s.encoder = NULL
    s.dispatches = s.work = 0
    s.read.clear()
    s.written.clear()


cdef bint meets(vector[Span]& spans, Span span) noexcept nogil:
    cdef size_t i
    for i in range(spans.size()):
        if spans[i].overlaps(span):
            return True
    return False


cdef void order(State* s, const Command* c) noexcept nogil:
    """Encode a barrier if the command uses what an earlier one writes, or writes what it reads."""
    cdef Span span
    cdef int i
    for i in range(c.count):
        span = span_of(c.bindings[i].block)
        if meets(s.written, span) or (c.writes >> i & 1 and meets(s.read, span)):
            s.shim.barrier(s.encoder)
            s.read.clear()
            s.written.clear()
            break
    for i in range(c.count):
        if c.writes >> i & 1:
            s.written.push_back(span_of(c.bindings[i].block))
        elif c.reads >> i & 1:
            s.read.push_back(span_of(c.bindings[i].block))


cdef const char* run_dispatch(const Command* c) noexcept nogil:
    cdef Launch* launch = <Launch*>c.kernel
    cdef State* s = launch.state
    cdef int64_t offsets[SLOTS]
    cdef Region region
    cdef int i
    if s.dispatches and s.work + c.work > MAX_WORK:
        commit(s, c.ticket - 1)
    begin(s, c.ticket)
    if s.encoder == NULL:
        s.encoder = s.shim.encoder(s.commands)
        if s.encoder == NULL:
            return "[eval] Metal cannot begin to encode commands."
    order(s, c)
    s.shim.set_pipeline(s.encoder, launch.pipeline)
    s.monitor.lock()
    for i in range(c.count):
        region = dereference(s.regions.find(<size_t>c.bindings[i].block.address)).second
        s.shim.set_buffer(s.encoder, region.buffer, region.offset, i)
        offsets[i] = c.bindings[i].offset
    s.monitor.unlock()
    s.shim.set_bytes(s.encoder, c.params, c.param_bytes, c.count)
    s.shim.set_bytes(s.encoder, offsets, c.count * sizeof(int64_t), c.count + 1)
    s.shim.dispatch(s.encoder, c.groups, c.threads)
    s.dispatches += 1
    s.work += c.work
    if s.dispatches == MAX_DISPATCHES or s.work >= MAX_WORK:
        commit(s, c.ticket)
    return NULL


cdef const char* run_upload(const Command* c) noexcept nogil:
    memcpy(c.bindings[1].block.address, c.bindings[0].block.address, (<int64_t*>c.params)[0])
    return NULL


cdef const char* run_fence(const Command* c) noexcept nogil:
    cdef State* s = (<Launch*>c.kernel).state
    begin(s, c.ticket)
    commit(s, c.ticket)
    return NULL


cdef const char* run_stamp(const Command* c) noexcept nogil:
    """Ends a command buffer, since Metal times only those."""
    cdef Stamp* stamp = <Stamp*>c.kernel
    if stamp.state.commands != NULL:
        commit(stamp.state, c.ticket, stamp.times)
    return NULL


RUNNERS = {"launch": <size_t>run_dispatch, "upload": <size_t>run_upload, "fence": <size_t>run_fence,
           "stamp": <size_t>run_stamp}


@cython.final
cdef class Stream:
    """It is never freed, and nor is its GPU: Metal's threads may outlive Python."""

    cdef State* state

    def __cinit__(self, Gpu gpu not None):
        self.state = new State()
        self.state.shim, self.state.device = gpu.shim, gpu.handle
        self.state.queue, self.state.event = gpu.shim.queue(gpu.handle), gpu.shim.event(gpu.handle)
        if self.state.queue == NULL or self.state.event == NULL:
            raise RuntimeError("Metal cannot create a command queue, or an event.")
        Py_INCREF(gpu)

    @property
    def address(self):
        return <size_t>self.state

    def use_residency(self, Object residency not None):
        """Once. The set lives as long as the stream."""
        Py_INCREF(residency)
        self.state.monitor.lock()
        self.state.residency = residency.handle
        self.state.shim.use_residency(self.state.queue, residency.handle)
        self.state.monitor.unlock()

    def register(self, size_t address, size_t buffer, size_t offset):
        """Say where in which buffer the block at `address` lies."""
        self.state.monitor.lock()
        self.state.regions[address] = Region(<MetalRef>buffer, offset)
        self.state.monitor.unlock()

    def forget(self, size_t address):
        self.state.monitor.lock()
        self.state.regions.erase(address)
        self.state.monitor.unlock()

    def finished(self):
        """The latest ticket that is finished."""
        self.state.monitor.lock()
        cdef uint64_t finished = self.state.finished
        self.state.monitor.unlock()
        return finished

    def wait(self, uint64_t ticket, int milliseconds, on_failure):
        cdef deque[pair[uint64_t, string]] failures
        cdef bint done
        with nogil:
            self.state.monitor.lock()
            while self.state.finished < ticket and self.state.monitor.wait(milliseconds):
                pass
            done = self.state.finished >= ticket
            self.state.monitor.unlock()
        # With the GIL, so that no other thread can return from a wait before a failure is known.
        self.state.monitor.lock()
        failures.swap(self.state.failures)
        self.state.monitor.unlock()
        for failure in failures:
            reason = failure.second.decode(errors="replace")
            on_failure(failure.first, f"[eval] A Metal command buffer failed: {reason}")
        return done
