"""The kernels that a GPU has loaded, and those that it is compiling in the background."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from nuvec.backends.gpu.shader import Shader
from nuvec.base import config
from nuvec.runtime.plan import Kernel

# Long enough to load a kernel that an earlier run compiled, and far too short to compile one.
_PATIENCE = 0.002
MAX_KERNELS, MAX_PENDING = 1024, 256


class KernelCache:
    def __init__(self, build: Callable[[Shader], Kernel]) -> None:
        self.always_wait = config.choice("NUVEC_JIT", ("wait",)) is not None
        self.loaded: dict[Hashable, Kernel] = {}  # the least recently used first
        self.on_failure: Callable[[], object] = lambda: None  # of a kernel that was promised
        self._build = build
        self._promised: set[Kernel] = set()
        self._pending: dict[Shader, Future[Kernel]] = {}
        self._pool = ThreadPoolExecutor(max(1, config.thread_count() // 2), "nuvec-compile")

    def kept(self, key: Hashable, build: Callable[[], Kernel]) -> Kernel:
        """A kernel that is evicted stays loaded until no plan has it any more."""
        known = self.loaded.pop(key, None)
        kernel = self.loaded[key] = known or build()
        if len(self.loaded) > MAX_KERNELS:
            del self.loaded[next(iter(self.loaded))]
        return kernel

    def _finished(self, shader: Shader) -> Kernel:
        pending = self._pending.pop(shader, None)
        return pending.result() if pending and not pending.cancel() else self._build(shader)

    def get(self, shader: Shader) -> Kernel:
        """The kernel, compiled now unless it is loaded or promised."""
        return self.kept(shader, lambda: self._finished(shader))

    @property
    def is_awaited(self) -> bool:
        """Whether queued work waits for the compiler anyway."""
        return bool(self._promised)

    def promise(self, shader: Shader) -> Kernel:
        """The kernel, or one that stands in for it, so that an evaluation's compile together."""
        if self.prepare(shader) or not self._pending[shader].running():
            return self.get(shader)  # while the other threads are busy, this one compiles too
        future, kernel = self._pending.pop(shader), Kernel.promised(shader.name)

        def settle(_: object) -> None:
            self._promised.discard(kernel)
            if error := future.exception():
                self.loaded.pop(shader, None)
                self.on_failure()
            kind = "MemoryError: " * isinstance(error, MemoryError)
            kernel.settle(f"{kind}{error}" if error else future.result())

        self._promised.add(self.kept(shader, lambda: kernel))
        future.add_done_callback(settle)
        return kernel

    def prepare(self, shader: Shader) -> bool:
        """Whether to `get` the kernel now. If not, it is being compiled."""
        if self.always_wait or shader in self.loaded:
            return True
        if shader not in self._pending:
            if len(self._pending) >= MAX_PENDING:
                self._pending.pop(next(iter(self._pending))).cancel()
            try:
                self._pending[shader] = self._pool.submit(self._build, shader)
            except RuntimeError:
                return True  # the interpreter is shutting down, and starts no more threads
            wait([self._pending[shader]], _PATIENCE)
        return self._pending[shader].done()
