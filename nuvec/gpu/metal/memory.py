"""Where blocks come from on Metal: buffers of their own, parts of a slab, or a file's mapping."""

import collections
import mmap
import weakref

from nuvec.gpu.metal.objects import Gpu, Object
from nuvec.gpu.metal.stream import Stream
from nuvec.runtime.task import divide_up

# Only about 499,000 buffers can exist at once, and each takes whole pages, so small blocks share
# one.
SMALL = 16 << 10
SLAB = 256 << 10


class _Slab:
    """One buffer, cut into blocks of one size."""

    def __init__(self, buffer: Object, start: int, length: int, size: int) -> None:
        self.buffer, self.start, self.length = buffer, start, length
        self.capacity = length // size
        self.free = list(range(0, self.capacity * size, size))
        self.wired = False


class _Mapped:
    """While it lives, the GPU can read a part of a mapping."""

    def __init__(self, stream: Stream, address: int, buffer: Object, owner: object) -> None:
        self._stream, self._address, self._buffer, self._owner = stream, address, buffer, owner

    def __del__(self) -> None:
        self._stream.forget(self._address)
        del self._buffer  # before the mapping goes


class Memory:
    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        self._gpu, self._stream = gpu, stream
        self._slabs: dict[int, _Slab] = {}  # by the address of each block in use
        self._roomy: dict[int, dict[_Slab, None]] = collections.defaultdict(dict)  # by block size
        self._mapped: weakref.WeakValueDictionary[int, _Mapped] = weakref.WeakValueDictionary()
        self._residency: Object | None = None
        self._wired_limit = self.wired = 0

    def allocate(self, nbytes: int) -> int:
        roomy = self._roomy[nbytes]
        if not roomy:
            length = SLAB if nbytes <= SMALL else nbytes
            buffer = (
                self._gpu.buffer(length)
                if length <= self._gpu.limits["max_buffer_length"]
                else None
            )
            if buffer is None:
                return 0
            roomy[_Slab(buffer, self._gpu.contents(buffer), length, nbytes)] = None
        slab = next(iter(roomy))
        self._wire(slab, slab.wired or self.wired + slab.length <= self._wired_limit)
        offset = slab.free.pop()
        if not slab.free:
            del roomy[slab]
        self._slabs[slab.start + offset] = slab
        self._stream.register(slab.start + offset, slab.buffer, offset)
        return slab.start + offset

    def free(self, address: int, nbytes: int) -> None:
        self._stream.forget(address)
        slab = self._slabs.pop(address)
        slab.free.append(address - slab.start)
        self._roomy[nbytes][slab] = None
        if len(slab.free) == slab.capacity:
            self._wire(slab, False)
            del self._roomy[nbytes][slab]

    def share(self, address: int, nbytes: int, owner: object) -> object:
        """Wrap the pages of a mapping. Kernels count on blocks that start at a multiple of 16."""
        page = self._gpu.limits["page_size"]
        offset = address % page
        length = divide_up(offset + nbytes, page) * page
        if (
            not isinstance(owner, mmap.mmap)
            or not nbytes
            or address % 16
            or length > self._gpu.limits["max_buffer_length"]
        ):
            return None
        shared = self._mapped.get(address)
        if shared is None and (buffer := self._gpu.wrap(address - offset, length)):
            shared = self._mapped[address] = _Mapped(self._stream, address, buffer, owner)
            self._stream.register(address, buffer, offset)
        return shared

    def _wire(self, slab: _Slab, wired: bool) -> None:
        if self._residency is not None and wired != slab.wired:
            self._gpu.set_resident(self._residency, slab.buffer, wired)
            slab.wired = wired
            self.wired += slab.length if wired else -slab.length

    def set_wired_limit(self, limit: int) -> int:
        if limit > self._gpu.limits["working_set"]:
            raise ValueError(
                f"[set_wired_limit] {limit:,} bytes are more than the "
                f"{self._gpu.limits['working_set']:,} that macOS lets the GPU wire."
            )
        if limit and self._residency is None:
            self._residency = self._gpu.residency()
        previous, self._wired_limit, room = self._wired_limit, limit, limit
        for slab in dict.fromkeys(self._slabs.values()):
            self._wire(slab, slab.length <= room)
            room -= slab.length * slab.wired
        return previous
