"""Where a storage's bytes are, and their way between the host and a GPU."""

from libc.string cimport memcpy

from nuvec.core.device cimport backend_of, current_stream
from nuvec.runtime.command cimport Binding, Command
from nuvec.runtime.dispatch cimport HAND_OVER

import mmap

# Uploads of these sizes, such as a batch, overlap earlier work. Smaller ones would gain nothing,
# and larger ones would hold too much memory while they wait.
cdef int64_t EARLY_FROM = 1 << 13, EARLY_TO = 1 << 26


cdef inline Buffer behind(Buffer buffer):
    """The GPU's buffer that a host buffer is a window on, or None."""
    return <Buffer>buffer.owner if buffer is not None and type(buffer.owner) is Buffer else None


cdef class Transfers(Dispatcher):
    """A GPU supplies the kernels `upload` and `early_upload`, and `download` or `share`."""

    def download(self, target, source, nbytes):
        """Copy finished device memory to the host, now. One that shares memory needs none."""
        raise NotImplementedError

    def share(self, address, nbytes, owner):
        """An object that lets this GPU read the host's memory in place while it lives, or None."""

    def check_process(self):
        """Raise if this process has lost the device in a fork."""

    cdef Storage new_storage(self, int64_t nbytes):
        cdef Storage storage = Storage.__new__(Storage)
        storage.nbytes = nbytes
        if self.is_host:
            storage.host = self.allocate(nbytes, False)
        else:
            storage.remote = self.allocate(nbytes, False)
        return storage

    cdef Storage storage_for_file(self, int64_t nbytes):
        """On the host: in the default GPU's own memory, where the CPU can fill that."""
        cdef Transfers gpu = backend_of(current_stream().device)
        if not self.is_host or not gpu.shares_memory or gpu.forked:
            return self.new_storage(nbytes)
        cdef Buffer buffer = gpu.allocate(nbytes, True)
        cdef Storage storage = Storage.__new__(Storage)
        storage.nbytes = nbytes
        storage.host = self.wrap(<size_t>buffer.block.address, nbytes, buffer)
        return storage

    cdef void close_window(self, Storage storage) noexcept:
        """Drop the host's window on a buffer of this GPU, unless something may still look."""
        if (storage.remote is not None and behind(storage.host) is storage.remote
                and not storage.exports
                and self.host.queue.completed() == self.host.queue.submitted):
            storage.host = None

    cdef bint may_overwrite(self, Storage storage) noexcept:
        """Whether only the graph can see a storage, and this device may write to it."""
        cdef Buffer remote = storage.remote
        if not self.is_host:
            self.close_window(storage)
        elif (storage.host is None and remote is not None
              and (<Transfers>remote.memory).shares_memory):
            return False  # the GPU may still have to read it
        return (not storage.exports and (storage.host is None or storage.host.owner is None)
                and (remote is None or remote.owner is None))

    cdef void drop_stale_copy(self, Storage storage) noexcept:
        """After this device has written to a storage."""
        if self.is_host and storage.host is not None:
            storage.remote = None
        elif not self.is_host and storage.remote is not None:
            storage.host = None

    cdef Buffer resident(self, Node node):
        """The buffer with an evaluated node's bytes on this device, moved here if need be."""
        cdef Storage storage = node.storage
        if storage is not None and storage.remote is not None and storage.remote.memory is self:
            if self.lost:
                self.check_not_lost(storage.remote)
            return storage.remote
        if storage is None or storage.host is None:
            self.host.readable(node)
            storage = node.storage
        return storage.host if self.is_host else self.moved(storage)

    cdef Buffer moved(self, Storage storage):
        """Give a storage a buffer on this GPU: over the host's very memory, or a copy."""
        cdef Buffer source = storage.host
        cdef size_t address = <size_t>source.block.address
        self.host.wait_for(source)
        if behind(source) is not None and behind(source).memory is self:
            storage.remote = behind(source)
            self.close_window(storage)
            return storage.remote
        # These lie in whole pages. A small block is quicker to copy than to map.
        cdef bint own = source.owner is None and storage.nbytes >= HAND_OVER
        if self.shares_memory and (own or isinstance(source.owner, mmap.mmap)):
            if (shared := self.share(address, storage.nbytes, source)) is not None:
                storage.remote = self.wrap(address, storage.nbytes, shared, own)
                return storage.remote
        storage.remote = self.uploaded(source, storage.nbytes)
        if storage.nbytes >= HAND_OVER and not storage.exports:
            storage.host = None
        return storage.remote

    cdef Buffer uploaded(self, Buffer source, int64_t nbytes):
        # A copy that does not wait for earlier commands needs a block that the GPU is done with.
        early = self.early_upload if EARLY_FROM <= nbytes <= EARLY_TO else None
        cdef Buffer target = self.allocate(nbytes, self.shares_memory or early is not None)
        cdef Command* command
        if nbytes:
            command = self.command(early or self.upload, 2, sizeof(int64_t))
            command.bindings[0] = Binding(source.block, 0)
            command.bindings[1] = Binding(target.block, 0)
            command.reads, command.writes = 1, 2
            memcpy(command.params, &nbytes, sizeof(int64_t))
            target.block.written = command.ticket
            self.held.append((command.ticket, source))
            self.pending_cost += nbytes
        return target

    cdef char* readable(self, Node node) except NULL:
        """On the host back end: the address of an evaluated node's first element, once final."""
        cdef Storage storage = node.storage
        cdef Buffer buffer, remote
        cdef Transfers gpu
        if storage is None:
            storage = Storage.__new__(Storage)
            storage.host, storage.nbytes = self.allocate(8, True), 8
            memcpy(storage.host.block.address, &node.value, 8)
            node.show(storage, 0)
        while True:
            if storage.host is None:
                remote = storage.remote
                gpu = <Transfers>remote.memory
                gpu.wait_for(remote)
                address = <size_t>remote.block.address
                if gpu.shares_memory:
                    buffer = self.wrap(address, storage.nbytes, remote)
                else:
                    buffer = self.allocate(storage.nbytes, True)
                    gpu.download(<size_t>buffer.block.address, address, storage.nbytes)
                if storage.host is None:
                    storage.host = buffer
            buffer = storage.host
            if behind(buffer) is not None:
                behind(buffer).memory.check_process()
            self.wait_for(buffer)
            # Another thread may have moved the bytes to a GPU during the wait.
            if storage.host is buffer:
                return buffer.block.address + node.offset
