"""Where blocks come from on Metal: buffers, parts of a slab, the host's pages, or a library."""

import collections
import ctypes

from nuvec.backends.metal.objects import Gpu, Object
from nuvec.backends.metal.stream import Stream
from nuvec.lowering.operands import divide_up

# Only about 499,000 buffers can exist at once, and each takes whole pages, so small blocks share
# one.
SMALL = 16 << 10
SLAB = 256 << 10
Region = tuple[int, int]  # the handle of a buffer, and an offset in it


class _Slab:
    """One buffer, cut into blocks of one size."""

    def __init__(self, buffer: Object, start: int, length: int, size: int) -> None:
        self.buffer, self.start, self.length = buffer, start, length
        self.capacity = length // size
        self.free = list(range(0, self.capacity * size, size))
        self.wired = False


class _Guest:
    """While it lives, the GPU can read a block that is not ours. `owners` keep that valid."""

    def __init__(self, memory: "Memory", address: int, region: Region, *owners: object) -> None:
        self._memory, self._address, self._region = memory, address, region
        self._owners = list(owners)
        memory.register(address, region)

    def __del__(self) -> None:
        self._memory.forget(self._address, self._region)
        self._owners.pop()  # a buffer goes before the pages that it wraps


class Memory:
    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        self._gpu, self._stream = gpu, stream
        self._slabs: dict[int, _Slab] = {}  # by the address of each block in use
        self._roomy: dict[int, dict[_Slab, None]] = collections.defaultdict(dict)  # by block size
        # By the address of a block. Memory that is lent and borrowed back has several.
        self._regions: dict[int, list[Region]] = collections.defaultdict(list)
        self._residency: Object | None = None
        self._wired_limit = self.wired = 0

    def region(self, address: int) -> Region:
        return self._regions[address][0]

    def register(self, address: int, region: Region) -> None:
        self._regions[address].append(region)
        self._stream.register(address, *self.region(address))

    def forget(self, address: int, region: Region) -> None:
        self._regions[address].remove(region)
        if self._regions[address]:
            self._stream.register(address, *self.region(address))
        else:
            del self._regions[address]
            self._stream.forget(address)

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
            roomy[_Slab(buffer, self._gpu.contents(buffer.address), length, nbytes)] = None
        slab = next(iter(roomy))
        self._wire(slab, slab.wired or self.wired + slab.length <= self._wired_limit)
        offset = slab.free.pop()
        if not slab.free:
            del roomy[slab]
        self._slabs[slab.start + offset] = slab
        self.register(slab.start + offset, (slab.buffer.address, offset))
        return slab.start + offset

    def free(self, address: int, nbytes: int) -> None:
        slab = self._slabs.pop(address)
        self.forget(address, (slab.buffer.address, address - slab.start))
        slab.free.append(address - slab.start)
        self._roomy[nbytes][slab] = None
        if len(slab.free) == slab.capacity:
            self._wire(slab, False)
            del self._roomy[nbytes][slab]

    def share(self, address: int, nbytes: int, owner: object) -> object:
        """Wrap pages of the host. Kernels count on blocks that start at a multiple of 16."""
        page = self._gpu.limits["page_size"]
        offset = address % page
        length = divide_up(offset + nbytes, page) * page
        if not nbytes or address % 16 or length > self._gpu.limits["max_buffer_length"]:
            return None
        buffer = self._gpu.wrap(address - offset, length)
        return buffer and _Guest(self, address, (buffer.address, offset), owner, buffer)

    def borrow(self, buffer: int, offset: int, owner: object) -> tuple[int, object, bool]:
        """A block in another library's buffer: its address, its holder, and if the CPU sees it."""
        if start := self._gpu.contents(buffer):
            return start + offset, _Guest(self, start + offset, (buffer, offset), owner), True
        # Blocks are known by their addresses, so this one takes an address that no other can have.
        reserved = ctypes.create_string_buffer(32)
        address = divide_up(ctypes.addressof(reserved), 16) * 16
        return address, _Guest(self, address, (buffer, offset), reserved, owner), False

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
            if self._residency is not None:
                self._stream.use_residency(self._residency)
        previous, self._wired_limit, room = self._wired_limit, limit, limit
        for slab in dict.fromkeys(self._slabs.values()):
            self._wire(slab, slab.length <= room)
            room -= slab.length * slab.wired
        return previous
