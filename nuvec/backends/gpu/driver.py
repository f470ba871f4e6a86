"""The interface between the GPU back end and one vendor's API."""

import abc
import ctypes
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nuvec.backends.gpu.cache import KernelCache
from nuvec.backends.gpu.shader import Shader
from nuvec.backends.gpu.tilings import Tiling
from nuvec.backends.gpu.user_source import Source
from nuvec.lowering.communication import Channel
from nuvec.runtime.plan import Kernel
from nuvec.runtime.profiler import Stamps

Joined = tuple[Kernel, Kernel, int]


class Driver(abc.ABC):
    """One GPU, which runs the commands that it is given in their order.

    A constructor raises RuntimeError, with the reason, where that GPU cannot be used.
    """

    info: dict[str, str | int]  # with "device_name", "architecture" and "total_memory" at least
    status: tuple[int, int]  # the address of STATUS_BYTES zeros, on the GPU and on the host
    upload: Kernel  # copies a host buffer to a GPU buffer; its parameter is the number of bytes
    fence: Kernel  # makes `finished` reach its ticket once all earlier commands have run
    languages: tuple[str, ...]  # in which users can write kernels for it
    cores: int
    tilings: Sequence[Tiling]  # of its tiled GEMMs, for every dtype of floats up to 8 bytes

    shares_memory = False  # whether the CPU can use its memory, at the same addresses
    # Like `upload`, but it may run beside earlier commands. Later ones wait for it.
    early_upload: Kernel | None = None
    # From the address of a list of commands to one kernel that does them all, or None.
    capture: Callable[[int], Kernel | None] | None = None
    # From a shader and the bytes of its parameters: a kernel that only notes a launch, one that
    # makes all those noted as one, and how many it takes. Unless told to wait for the compiler, it
    # may give None.
    join: Callable[[Shader, int, bool], Joined | None] | None = None
    has_float64 = True
    # The handle by which other libraries know its stream, if they can share its memory.
    shared_stream: int | None = None
    # Told the first ticket of work that the GPU has given up on, and why. The back end sets it.
    on_failure: Callable[[int, str], None]

    def __init__(self) -> None:
        self.kernels = KernelCache(self.build)
        # What unloads each kernel that has died. The back end calls it once the GPU is done.
        self.unloads: list[Callable[[], object]] = []

    def owner(self, unload: Callable[[], object]) -> object:
        """An owner for a `Kernel`, at whose death `unload` joins `unloads`."""
        token = ctypes.c_bool()
        weakref.finalize(token, self.unloads.append, unload).atexit = False
        return token

    def user_kernel(self, source: Source) -> Kernel:
        """A user's kernel, compiled once per template and types of its arrays."""
        call, given = source.call, [(x.dtype, len(x.shape)) for x in source.inputs]
        key = (call.kernel, call.template, call.dtypes, call.threadgroup, len(call.scalars), *given)
        return self.kernels.kept(key, lambda: self.build_user_kernel(source))

    @abc.abstractmethod
    def build_user_kernel(self, source: Source) -> Kernel:
        """Compile and load it."""

    @abc.abstractmethod
    def stamps(self) -> Stamps:
        """Commands that time what is queued between them."""

    @abc.abstractmethod
    def build(self, shader: Shader) -> Kernel:
        """Compile and load a kernel. Any thread may call this."""

    @abc.abstractmethod
    def catalogue(self) -> Iterable[Shader]:
        """The hand-written kernels that this GPU can run."""

    @abc.abstractmethod
    def compile_together(self, shaders: list[Shader]) -> None:
        """Give them to the system's compiler, whatever is precompiled. Raises with its message."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> int:
        """The address of new memory, or 0 if there is none."""

    @abc.abstractmethod
    def free(self, address: int, nbytes: int) -> None:
        """Give back memory that no command uses any more."""

    def download(self, target: int, source: int, nbytes: int) -> None:
        """Copy finished memory that is not shared to the host, without waiting for later work."""
        raise NotImplementedError

    @abc.abstractmethod
    def finished(self) -> int:
        """The ticket of the latest fence that the GPU has passed."""

    @abc.abstractmethod
    def wait(self, ticket: int, milliseconds: int) -> bool:
        """Whether `finished` reached `ticket` in that time. Raises if the GPU is lost for good."""

    def share(self, address: int, nbytes: int, owner: object) -> object:
        """An object that, while it lives, lets the GPU read `owner`'s memory in place; or None."""
        return None

    def set_wired_limit(self, limit: int) -> int:
        """Keep that many bytes from being paged out, if they can be. Returns the old limit."""
        return 0

    def libraries(self) -> dict[str, str]:
        """The optional parts, each with whether it is in use."""
        return {}

    def precede(self, stream: int | None) -> None:
        """Make another library's stream, as DLPack names it, wait for what has been launched."""
        raise NotImplementedError

    def wait_for_others(self) -> None:
        """Wait for all that any library has launched on this GPU, if the vendor's API can."""
        return None

    def free_memory(self) -> int | None:
        """The bytes that the GPU has left, if it tells."""
        return None

    def channel_identity(self) -> str:
        """What tells this GPU from all others. Raises RuntimeError if it can have no `channel`."""
        raise RuntimeError("NCCL needs an NVIDIA GPU.")

    def channel(self, rank: int, size: int, gather: Callable[[Any], list[Any]]) -> Channel:
        """A direct link to the other ranks' GPUs. `gather` gives every rank's argument."""
        raise NotImplementedError
