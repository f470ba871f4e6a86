"""Plans: what a back end decides once per signature, in the form that is replayed per node.

A plan names memory by slot: the task's inputs, then its outputs, then the plan's scratch buffers.
The slot STATUS is the back end's words for reporting indices out of range.
"""

cimport cython

from nuvec.runtime.command cimport kMaxBindings

import struct

STATUS = -1


@cython.final
cdef class Kernel:
    """A C function `run` that takes a command, and the `handle` it finds there.

    `owner` keeps alive whatever they point to.
    """

    def __init__(self, str name, size_t run, size_t handle=0, owner=None):
        self.name, self.run, self.handle, self.owner = name, run, handle, owner

    @staticmethod
    def over(str name, size_t run, words, owner=None):
        """A kernel whose handle points to a struct of those 64-bit words."""
        cdef bytes block = struct.pack(f"{len(words)}Q", *words)
        return Kernel(name, run, <size_t><char*>block, (block, owner))


@cython.final
cdef class Step:
    """One launch.

    `buffers` holds (slot, byte offset, access, bytes) with access "r", "w" or "rw".
    `literals` holds
    (slot, position): that input's value is copied to the 8 bytes of `params` at the position.
    """

    def __init__(self, Kernel kernel not None, bytes params not None, buffers, literals=(),
                 groups=(1, 1, 1), threads=(1, 1, 1)):
        if len(buffers) > kMaxBindings:
            raise RuntimeError(f"[eval] {kernel.name} would take {len(buffers)} buffers.")
        self.kernel, self.params, self.listed = kernel, params, buffers
        for slot, offset, access, _ in buffers:
            self.reads |= <uint64_t>("r" in access) << self.buffers.size()
            self.writes |= <uint64_t>("w" in access) << self.buffers.size()
            self.buffers.push_back(Use(slot, offset))
        for slot, position in literals:
            self.literals.push_back(Use(slot, position))
        self.groups, self.threads = groups, threads

    @property
    def name(self):
        return self.kernel.name

    @property
    def traffic(self):
        """The bytes that it reads and writes. What is bound twice counts once."""
        return sum([len(access) * size for _, _, access, size in set(self.listed)])


@cython.final
cdef class Plan:
    """Steps, and the bytes of each scratch buffer. A provisional plan is not remembered."""

    def __init__(self, list steps, scratch, bint provisional=False):
        self.steps, self.scratch, self.provisional = steps, scratch, provisional
