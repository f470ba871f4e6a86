"""The CPU as a back end."""

import ctypes
import functools
import os

from nuvec.backends.cpu import library, system
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.base import config, late
from nuvec.lowering.candidates import Candidates, collect
from nuvec.runtime.backend import Backend
from nuvec.runtime.bounds import STATUS_BYTES
from nuvec.runtime.plan import Kernel
from nuvec.runtime.profiler import Stamps


class CpuBackend(Backend):
    label, languages = "cpu", ()

    def __init__(self) -> None:
        self._status = (ctypes.c_int * (STATUS_BYTES // 4))()
        address = ctypes.addressof(self._status)
        super().__init__(True, address, address, 1 << 10, 1 << 28)
        self.guards = True
        self.memory_size = config.physical_memory()
        self.cache_limit, self.memory_limit = self.memory_size // 4, self.memory_size

    @functools.cached_property
    def candidates(self) -> Candidates:
        """A program that only keeps arrays here, and computes on a GPU, never loads them."""
        return collect(late.import_module("nuvec.backends.cpu.lowerings"))

    def __repr__(self) -> str:
        return "The CPU"

    def info(self) -> dict[str, str | int]:
        return {
            "device_name": os.uname().machine,
            "architecture": os.uname().machine,
            "vector_level": library.LEVEL,
            "threads": library.THREADS,
            "total_memory": self.memory_size,
        }

    def set_wired_limit(self, limit: int) -> int:
        return 0

    def planner(self, slots: int) -> CpuPlanner:
        return CpuPlanner(slots, self.candidates)

    def stamps(self) -> Stamps:
        times = (ctypes.c_double * 2)()
        first = ctypes.addressof(times)
        before, after = (Kernel("nuvec_stamp", library.address("stamp"), first + i) for i in (0, 8))
        return Stamps(before, after, lambda: (times[0], times[1] - times[0]))

    def obtain(self, nbytes: int) -> int:
        return system.obtain(nbytes)

    def free_memory(self) -> int:
        if "SC_AVPHYS_PAGES" in os.sysconf_names:
            return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_AVPHYS_PAGES")
        return max(self.memory_size - self.active, 0)

    def give_back(self, address: int, nbytes: int) -> None:
        system.give_back(address, nbytes)


def open(index: int) -> CpuBackend:
    if index != 0:
        raise RuntimeError(f"[Device] The CPU is device 0; there is no CPU {index}.")
    return CpuBackend()
