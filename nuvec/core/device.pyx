# cython: binding=True
"""Devices, streams, and each thread's defaults.

A stream names the device that an operation runs on. All streams of a device feed its one in-order
queue, which gives every ordering that separate streams would.
"""

cimport cython
from libc.stdint cimport uint64_t

import enum
import itertools
import threading

from nuvec.base import config

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState* PyThreadState_Get()
    uint64_t PyThreadState_GetID(PyThreadState* state)


class DeviceType(enum.Enum):
    """The kinds of device."""

    cpu = 0
    gpu = 1

    def __repr__(self):
        return f"DeviceType.{self.name}"


cpu, gpu = DeviceType.cpu, DeviceType.gpu

# For each kind of device, a function from an index to its back end; it raises RuntimeError with
# the reason where there is none. The scheduler fills this in.
openers = {}

cdef dict backends = {}
cdef object opening = threading.RLock()
cdef object stream_numbers = itertools.count()
cdef object thread_local = threading.local()
cdef Device process_device = None
cdef int own_gpu = -1
cdef Defaults recent = None
cdef uint64_t recent_thread = 0


@cython.final
cdef class Device:
    """A place to compute: `Device(nuvec.cpu)` or `Device(nuvec.gpu, index)`."""

    def __init__(self, type, int index=0):
        if not isinstance(type, DeviceType):
            raise TypeError(f"[Device] Expected nuvec.cpu or nuvec.gpu, not {type!r}.")
        self.type, self.index, self.is_gpu = type, index, type is gpu

    def __eq__(self, other):
        if isinstance(other, DeviceType):
            return self.type is other and self.index == usual_index(other)
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self):
        return hash(self.type)

    def __repr__(self):
        return f"Device({self.type.name}, {self.index})"

    def __reduce__(self):
        return Device, (self.type, self.index)


@cython.final
cdef class Stream:
    """An ordered sequence of work on one device."""

    def __init__(self):
        raise TypeError("[Stream] Use nuvec.new_stream(device) to create a stream.")

    def __repr__(self):
        return f"Stream({self.device!r}, {self.index})"


@cython.final
cdef class ThreadLocalStream:
    """Stands for another stream in each thread that uses it."""

    cdef readonly Device device
    cdef object mine

    def __init__(self):
        raise TypeError("[ThreadLocalStream] Use nuvec.new_thread_local_stream(device).")

    def __repr__(self):
        return f"ThreadLocalStream({self.device!r})"

    cdef Stream here(self):
        if not hasattr(self.mine, "stream"):
            self.mine.stream = new_stream(self.device)
        return self.mine.stream


@cython.final
cdef class Defaults:
    """One thread's default stream per device, and the stream of its innermost `with`."""

    cdef dict streams
    cdef Stream chosen
    cdef Stream usual


cdef object backend_of(Device device):
    if device.backend is None:
        with opening:
            if device not in backends:
                backends[device] = openers[device.type](device.index)
        device.backend = backends[device]
    return device.backend


def backend(place):
    """The back end of a stream or device, opened at first use."""
    return backend_of(to_stream(place).device)


def open_backends():
    """The back ends in use so far."""
    return list(backends.values())


cdef int usual_index(object kind) except -1:
    """Which device `nuvec.gpu` stands for: under a launcher, that of the local rank."""
    global own_gpu
    if kind is not gpu:
        return 0
    if own_gpu < 0:
        rank = last = config.local_rank()
        while last and not is_available(Device(gpu, last)):
            last -= 1
        own_gpu = rank % (last + 1)
    return own_gpu


cdef Device to_device(object device):
    return <Device>device if isinstance(device, Device) else Device(device, usual_index(device))


cdef Defaults defaults():
    global recent, recent_thread
    cdef uint64_t thread = PyThreadState_GetID(PyThreadState_Get())
    cdef Defaults mine
    if thread == recent_thread:
        return recent
    mine = getattr(thread_local, "defaults", None)
    if mine is None:
        mine = Defaults()
        mine.streams = {}
        thread_local.defaults = mine
    recent, recent_thread = mine, thread
    return mine


cdef Device usual_device():
    global process_device
    if process_device is None:
        asked = config.choice("NUVEC_DEVICE", ("cpu", "gpu"))
        kind = DeviceType[asked] if asked else gpu if is_available(gpu) else cpu
        process_device = to_device(kind)
    return process_device


cdef Stream current_stream():
    cdef Defaults mine = defaults()
    if mine.chosen is not None:
        return mine.chosen
    if mine.usual is None or mine.usual.device is not process_device:
        mine.usual = default_stream(usual_device())
        mine.usual.device = process_device
    return mine.usual


cpdef Stream to_stream(object place):
    """The stream meant by a `stream=` argument."""
    if place is None:
        return current_stream()
    if isinstance(place, Stream):
        return <Stream>place
    if isinstance(place, (Device, DeviceType)):
        return default_stream(place)
    if isinstance(place, ThreadLocalStream):
        return (<ThreadLocalStream>place).here()
    raise TypeError(f"[stream] Expected a stream or a device, not {type(place).__name__}.")


def is_available(device):
    """Whether `device` can be used on this machine."""
    try:
        backend_of(to_device(device))
    except RuntimeError:
        return False
    return True


def new_stream(device):
    """A new stream on `device`."""
    cdef Stream made = Stream.__new__(Stream)
    made.device = to_device(device)
    made.lacks_float64 = backend_of(made.device).lacks_float64
    made.index = next(stream_numbers)
    return made


def new_thread_local_stream(device):
    """A stream on `device` that is another one in each thread."""
    cdef ThreadLocalStream made = ThreadLocalStream.__new__(ThreadLocalStream)
    made.device, made.mine = to_device(device), threading.local()
    made.here()
    return made


def new_thread_unsafe_stream(device):
    """The same as `new_stream`: any thread may use any stream."""
    return new_stream(device)


def clear_streams():
    """Wait for all work, and forget this thread's default streams."""
    cdef Defaults mine = defaults()
    for opened in open_backends():
        opened.synchronize()
    mine.streams, mine.usual = {}, None


def device_count(device_type):
    """How many devices of that kind can be used."""
    return next(i for i in itertools.count() if not is_available(Device(device_type, i)))


def default_stream(device):
    """This thread's default stream on `device`."""
    cdef Defaults mine = defaults()
    device = to_device(device)
    if mine.chosen is not None and mine.chosen.device == device:
        return mine.chosen
    if device not in mine.streams:
        mine.streams[device] = new_stream(device)
    return mine.streams[device]


def set_default_stream(Stream stream not None):
    """Make `stream` this thread's default on its device."""
    cdef Defaults mine = defaults()
    mine.streams[stream.device] = stream
    mine.usual = None


def default_device():
    """The device that operations run on when they are given no `stream`."""
    return current_stream().device


def set_default_device(device):
    """Make `device` the default. Raises RuntimeError, with the reason, if it is not available."""
    global process_device
    cdef Defaults mine = defaults()
    cdef Stream target = default_stream(device)
    if mine.chosen is None:
        process_device = target.device
    else:
        mine.chosen = target


@cython.final
@cython.freelist(8)
cdef class StreamContext:
    """A `with` block in which one stream, and its device, is this thread's default."""

    cdef Stream inside
    cdef list outside

    def __init__(self, s):
        self.inside = to_stream(s)
        self.outside = []

    def __enter__(self):
        cdef Defaults mine
        if self.inside is not None:
            mine = defaults()
            self.outside.append(mine.chosen)
            mine.chosen = self.inside

    def __exit__(self, kind, error, traceback):
        if self.inside is not None:
            defaults().chosen = self.outside.pop()


cdef StreamContext UNCHANGED = StreamContext.__new__(StreamContext)


def stream(s):
    """A context manager that makes `s`, a stream or a device, the default inside it.

    It decides where the operations that are called inside run, whenever they are evaluated.

    >>> with mx.stream(mx.cpu):
    ...     mx.default_device() == mx.cpu
    True
    """
    return UNCHANGED if s is None else StreamContext(s)
