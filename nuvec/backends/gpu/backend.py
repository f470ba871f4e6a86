"""A GPU as a back end, over a driver."""

import bisect
import collections
from collections.abc import Callable

from nuvec.backends.gpu import lowerings
from nuvec.backends.gpu.driver import Driver
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.core.device import Device, gpu
from nuvec.lowering.candidates import Candidates, collect
from nuvec.runtime.backend import Backend
from nuvec.runtime.profiler import Stamps

# The most rows that a GEMV kernel of any vendor takes.
EPILOGUE_ROWS = 32


class GpuBackend(Backend):
    def __init__(self, index: int, driver: Driver, vendor: Candidates) -> None:
        """The `vendor`'s lists of candidates take the places of the shared ones."""
        # A launch costs about as much time as the CPU needs for this many bytes.
        super().__init__(False, *driver.status, 1 << 16, 1 << (33 if driver.shares_memory else 35))
        self.device, self.driver = Device(gpu, index), driver
        self.upload, self.download = driver.upload, driver.download
        self.early_upload, self.capture = driver.early_upload, driver.capture
        self.join, driver.kernels.on_failure = driver.join, self.forget_plans
        self.shares_memory, self.lacks_float64 = driver.shares_memory, not driver.has_float64
        self.set_wired_limit, driver.on_failure = driver.set_wired_limit, self.lose
        self.memory_limit = int(driver.info["total_memory"])
        self.cache_limit = self.memory_limit * 3 // 4
        self._fences: collections.deque[int] = collections.deque([0], maxlen=64)
        self._unloads: collections.deque[tuple[int, Callable[[], object]]] = collections.deque()
        self.shared_stream, self.languages = driver.shared_stream, driver.languages
        self.candidates = {**collect(lowerings), **vendor}
        self.epilogue_rows, self.fuses_norms = EPILOGUE_ROWS, True
        self.label = f"gpu {index}"

    def __repr__(self) -> str:
        return f"GPU {self.device.index} ({self.driver.info['device_name']})"

    def info(self) -> dict[str, str | int]:
        return dict(self.driver.info)

    def planner(self, slots: int) -> GpuPlanner:
        self.check_process()
        return GpuPlanner(slots, self.candidates, self.driver)

    def stamps(self) -> Stamps:
        return self.driver.stamps()

    def obtain(self, nbytes: int) -> int:
        self.check_process()
        return self.driver.allocate(nbytes)

    def free_memory(self) -> int:
        told = self.driver.free_memory()
        return max(int(self.driver.info["total_memory"]) - self.active, 0) if told is None else told

    def give_back(self, address: int, nbytes: int) -> None:
        if not self.forked:
            self.driver.free(address, nbytes)

    def share(self, address: int, nbytes: int, owner: object) -> object:
        return self.driver.share(address, nbytes, owner)

    def end_batch(self) -> None:
        self.check_process()
        if self._fences[-1] < self.submitted:
            self.mark()
        while self.driver.unloads:
            self._unloads.append((self._fences[-1], self.driver.unloads.pop()))
        while self._unloads and self._unloads[0][0] <= self.passed:
            self._unloads.popleft()[1]()

    def mark(self) -> int:
        """The ticket of a new fence."""
        self._fences.append(self.enqueue(self.driver.fence))
        return self._fences[-1]

    def precede(self, stream: int | None) -> None:
        """Make another library's stream wait for everything queued so far."""
        self.drain()
        self.driver.precede(stream)

    def reclaim(self) -> None:
        if not self.forked:
            self.driver.wait_for_others()

    def finished(self) -> int:
        return self.passed if self.forked else self.driver.finished()

    def wait(self, ticket: int) -> int:
        if ticket > self.passed:
            if ticket > self._fences[-1]:
                self.end_batch()
            self.check_process()
            fences = sorted(self._fences)
            fence = fences[bisect.bisect_left(fences, ticket)]
            self.wait_issued(fence)
            # Coming back to Python now and then lets Ctrl-C through.
            while not self.driver.wait(fence, 50):
                pass
            self.passed = max(self.passed, fence)
        return 0

    def after_fork(self) -> None:
        super().after_fork()
        self.capture = None

    def check_process(self) -> None:
        if self.forked:
            raise RuntimeError(
                f"[eval] {self!r} was in use when this process was forked, so it cannot be used "
                'here. Start workers with multiprocessing\'s "spawn", or compute on nuvec.cpu.'
            )
