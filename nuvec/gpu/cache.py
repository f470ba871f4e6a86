"""The kernels that a GPU has loaded, and those that it is compiling in the background."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from nuvec.base import config
from nuvec.gpu.shader import Shader
from nuvec.runtime.plan import Kernel

# Long enough to load a kernel that an earlier run compiled, and far too short to compile one.
_PATIENCE = 0.002


class KernelCache:
    def __init__(self, build: Callable[[Shader], Kernel]) -> None:
        self.always_wait = config.choice("NUVEC_JIT", ("wait",)) is not None
        self.loaded: dict[Shader, Kernel] = {}
        self._build = build
        self._pending: dict[Shader, Future[Kernel]] = {}
        self._pool = ThreadPoolExecutor(max(1, config.thread_count() // 2), "nuvec-compile")

    def get(self, shader: Shader) -> Kernel:
        """The kernel, compiled now if need be."""
        kernel = self.loaded.get(shader)
        if kernel is None:
            pending = self._pending.pop(shader, None)
            kernel = pending.result() if pending and not pending.cancel() else self._build(shader)
            self.loaded[shader] = kernel
        return kernel

    def prepare(self, shader: Shader) -> bool:
        """Whether to `get` the kernel now. If not, it is being compiled."""
        if self.always_wait or shader in self.loaded:
            return True
        if shader not in self._pending:
            try:
                self._pending[shader] = self._pool.submit(self._build, shader)
            except RuntimeError:
                return True  # the interpreter is shutting down, and starts no more threads
            wait([self._pending[shader]], _PATIENCE)
        return self._pending[shader].done()
