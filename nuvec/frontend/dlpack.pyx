"""DLPack: memory that is shared with other libraries, on the CPU, CUDA and Metal."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.pycapsule cimport PyCapsule_SetName
from cpython.ref cimport PyObject, Py_INCREF, Py_XDECREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from nuvec.core cimport layout
from nuvec.core.device cimport Device, backend_of, to_stream
from nuvec.core.dtype cimport Dtype
from nuvec.core.layout cimport MAX_DIMS
from nuvec.core.node cimport Node, new_leaf
from nuvec.core.storage cimport Buffer, Storage
from nuvec.frontend.build cimport derive
from nuvec.runtime.backend cimport Backend, host_backend
from nuvec.schedule.evaluate cimport evaluated

from nuvec.core.device import cpu, gpu
from nuvec.core.dtype import BY_NAME
from nuvec.core.builtin import ELEMENTWISE

# The structs and numbers of dlpack.h, version 1.
cdef struct Tensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct Legacy:
    Tensor tensor
    void* context
    void (*deleter)(Legacy*) noexcept

cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void* context
    void (*deleter)(Versioned*) noexcept
    uint64_t flags
    Tensor tensor

cdef enum:
    HOST = 1, CUDA = 2, PINNED_HOST = 3, METAL = 8
    READ_ONLY = 1, IS_COPY = 2

cdef dict CODES = {d: 4 if name == "bfloat16" else "iuf..cb".index(d.kind)
                   for name, d in BY_NAME.items()}
cdef dict DTYPES = {(code, 8 * d.size, 1): d for d, code in CODES.items()}


@cython.final
@cython.no_gc
cdef class Loan:
    """While it lives, a buffer stays where it is and is not donated."""

    cdef Storage storage
    cdef Buffer buffer
    cdef Legacy legacy
    cdef Versioned versioned
    cdef int64_t shape[MAX_DIMS]
    cdef int64_t strides[MAX_DIMS]

    def __dealloc__(self):
        if self.storage is not None:
            self.storage.exports -= 1
            self.buffer.memory.reclaim()


cdef void release(void* loan) noexcept nogil:
    if is_running():
        with gil:
            Py_XDECREF(<PyObject*>loan)


cdef extern from *:
    bint is_running "Py_IsInitialized"() nogil


cdef void end_legacy(Legacy* managed) noexcept:
    release(managed.context)


cdef void end_versioned(Versioned* managed) noexcept:
    release(managed.context)


cdef void drop_unused(object capsule) noexcept:
    """A consumer renames the capsule, and calls the deleter itself."""
    if PyCapsule_IsValid(capsule, "dltensor"):
        end_legacy(<Legacy*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        end_versioned(<Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))


cdef int kind_of(Device device) except -1:
    return METAL if (<Backend>backend_of(device)).shares_memory else CUDA


cpdef tuple device_of(Node node):
    """The device that computes `node`."""
    if node.stream is not None and node.stream.device.is_gpu:
        return kind_of(node.stream.device), node.stream.device.index
    return HOST, 0


cdef Device to_device(object place):
    kind, index = place
    if kind in (HOST, PINNED_HOST):
        return Device(cpu)
    if kind not in (CUDA, METAL) or kind != kind_of(Device(gpu, index)):
        raise BufferError(f"[dlpack] This machine cannot share memory with the device {place}.")
    return Device(gpu, index)


cdef Node copy_on(Device device, Node node):
    node = derive(ELEMENTWISE["Copy"], (), node, node.dtype, node.shape, node.ndim,
                  to_stream(device))
    return evaluated(node, False)


cdef bint runs_backwards(Node node) noexcept:
    cdef int axis
    for axis in range(node.ndim):
        if node.strides[axis] < 0 and node.shape[axis] > 1:
            return True
    return False


def lend(Node node not None, stream, max_version, dl_device, copy):
    """A capsule over the values of `node`, which are complete for work on `stream`."""
    place = device_of(node) if dl_device is None else tuple(map(int, dl_device))
    cdef Device device = to_device(place)
    cdef Backend backend = backend_of(device)
    cdef bint moved = place != device_of(node) and device_of(node)[0] != METAL
    cdef int axis
    if stream is not None and place[0] != CUDA:
        raise ValueError(f"[dlpack] Only CUDA takes a stream, but {stream} was given.")
    node = evaluated(node, False)
    # Few libraries can read negative strides.
    if copy or runs_backwards(node) or moved:
        if copy is not None and not copy:
            raise BufferError("[dlpack] Another device, or a reversed axis, needs a copy.")
        node, copy = copy_on(device, node), True

    cdef Loan loan = Loan.__new__(Loan)
    if not device.is_gpu:
        backend.readable(node)
    loan.buffer, loan.storage = backend.resident(node), node.storage
    loan.storage.exports += 1
    cdef size_t data = <size_t>loan.buffer.block.address + node.offset, offset = 0
    if place[0] == METAL:
        # There is no stream to order the work by. The upload of a small array is a command too.
        backend.wait_for(loan.buffer)
        data, offset = backend.driver.memory.region(<size_t>loan.buffer.block.address)
        offset += node.offset
    elif device.is_gpu:
        backend.precede(stream)
        backend.check_so_far(loan.buffer)
    layout.row_major(node.shape, node.ndim, loan.strides)
    for axis in range(node.ndim):
        loan.shape[axis] = node.shape[axis]
        if node.shape[axis] > 1 and node.size:
            loan.strides[axis] = node.strides[axis]
    cdef Tensor tensor = Tensor(
        <void*>data, place[0], place[1], node.ndim, CODES[node.dtype], 8 * node.dtype.size, 1,
        &loan.shape[0], &loan.strides[0], offset)
    loan.legacy = Legacy(tensor, <void*>loan, end_legacy)
    loan.versioned = Versioned(
        1, 0, <void*>loan, end_versioned, IS_COPY if copy else READ_ONLY, tensor)
    cdef bint versioned = max_version is not None and max_version[0] >= 1
    Py_INCREF(loan)
    if versioned:
        return PyCapsule_New(&loan.versioned, "dltensor_versioned", drop_unused)
    return PyCapsule_New(&loan.legacy, "dltensor", drop_unused)


@cython.final
@cython.no_gc
cdef class Borrowed:
    """Another library's tensor, given back when this dies."""

    cdef Legacy* legacy
    cdef Versioned* versioned

    def __dealloc__(self):
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)

    cdef Tensor* take(self, object capsule) except NULL:
        if PyCapsule_IsValid(capsule, "dltensor"):
            self.legacy = <Legacy*>PyCapsule_GetPointer(capsule, "dltensor")
            PyCapsule_SetName(capsule, "used_dltensor")
            return &self.legacy.tensor
        if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
            raise BufferError("[from_dlpack] __dlpack__ did not give an unused DLPack capsule.")
        self.versioned = <Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if self.versioned.major != 1:
            raise BufferError(f"[from_dlpack] DLPack {self.versioned.major} is not version 1.")
        return &self.versioned.tensor


def borrow(source):
    """A node over the memory of an object that has `__dlpack__`."""
    cdef Device device = to_device(tuple(map(int, source.__dlpack_device__())))
    cdef Backend backend = backend_of(device)
    cdef bint metal = backend.shares_memory, readable = True
    options = {"stream": backend.shared_stream} if device.is_gpu and not metal else {}
    try:
        capsule = source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = source.__dlpack__(**options)
    cdef Borrowed owner = Borrowed.__new__(Borrowed)
    cdef Tensor* tensor = owner.take(capsule)
    cdef Dtype dtype = DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None or not 0 <= tensor.ndim <= MAX_DIMS:
        raise BufferError(f"[from_dlpack] There is no array with {tensor.ndim} dimensions, "
                          f"the type code {tensor.code} and {tensor.bits} bits.")
    cdef Node node = new_leaf(dtype, tensor.shape, tensor.ndim)
    # On Metal `data` is a buffer, and these count from its start.
    cdef size_t first = (0 if metal else <size_t>tensor.data) + tensor.byte_offset
    cdef int64_t low = 0, high = node.size > 0
    cdef int axis
    if first % dtype.size:
        raise BufferError(f"[from_dlpack] The memory is not aligned for {dtype.name}.")
    layout.row_major(node.shape, node.ndim, node.strides)
    for axis in range(node.ndim if node.size else 0):
        if tensor.strides != NULL:
            node.strides[axis] = tensor.strides[axis]
        low += min(0, node.strides[axis] * (node.shape[axis] - 1))
        high += max(0, node.strides[axis] * (node.shape[axis] - 1))
    cdef size_t base = first + low * dtype.size
    # A GPU's kernels judge alignment by the offset in the buffer.
    base -= base % 16 if device.is_gpu else 0
    cdef Storage storage = Storage.__new__(Storage)
    storage.nbytes = first + high * dtype.size - base
    if metal:
        address, holder, readable = backend.driver.memory.borrow(<size_t>tensor.data, base, owner)
        storage.remote = backend.wrap(address, storage.nbytes, holder)
    elif device.is_gpu:
        storage.remote = backend.wrap(base, storage.nbytes, owner)
        # The other library has made our stream wait for its work, and so a later command does.
        storage.remote.block.written = backend.mark()
    else:
        storage.host = host_backend().wrap(base, storage.nbytes, owner)
    node.stream = to_stream(device)
    node.show(storage, first - base)
    return node if readable else copy_on(device, node)
