"""Apple's GPU, through the shim."""

import ctypes
import importlib.util
import math
import os
import platform
from collections.abc import Iterable
from pathlib import Path

from nuvec.backends.gpu.driver import Driver
from nuvec.backends.gpu.shader import SIMD, Shader, by_family
from nuvec.backends.gpu.user_source import Source
from nuvec.backends.metal import source
from nuvec.backends.metal.memory import Memory
from nuvec.backends.metal.objects import Gpu, Object
from nuvec.backends.metal.stream import RUNNERS, Stream
from nuvec.backends.metal.tilings import CORES, TILINGS
from nuvec.base import config
from nuvec.runtime.bounds import STATUS_BYTES
from nuvec.runtime.plan import Kernel
from nuvec.runtime.profiler import Stamps

THREADGROUP_MEMORY = 32768


def open_shim(path: str | None = None) -> int:
    """The address of the shim's functions."""
    if path is None:
        release = platform.mac_ver()[0]
        # A Python built for an old macOS is told that any newer one is 10.16.
        if release != "10.16" and int(release.partition(".")[0] or 0) < 14:
            raise RuntimeError(
                "Metal's kernels need macOS 14 or later, and this is "
                f"{release or platform.system()}."
            )
        spec = importlib.util.find_spec("nuvec.backends.metal._shim")
        if spec is None:
            raise RuntimeError("nuvec was built without its Metal shim. Install it again.")
        path = spec.origin
    table = ctypes.CDLL(path).nuvec_metal_shim
    table.restype = ctypes.c_void_p
    return int(table())


class MetalDriver(Driver):
    shares_memory, has_float64 = True, False
    cores, tilings = CORES, TILINGS
    languages = ("metal",)

    def __init__(
        self, index: int, shim: int | None = None, folder: Path = Path(__file__).parent
    ) -> None:
        """`folder` is where the precompiled libraries are looked for."""
        if index != 0:
            raise RuntimeError("Metal's GPU is number 0.")
        self._gpu = gpu = Gpu(shim or open_shim())
        name, limits = gpu.limits["name"].decode(errors="replace"), gpu.limits
        if not (
            limits["apple7"]
            and limits["unified_memory"]
            and limits["threadgroup_memory"] >= THREADGROUP_MEMORY
        ):
            raise RuntimeError(
                f"{name} is not of the family Apple7 (M1) or later, so it lacks the SIMD-group "
                "operations that the kernels use. The GPU of a virtual machine never is."
            )
        self.info = {
            "driver": "metal",
            "device_name": name,
            "architecture": "metal",
            "total_memory": limits["working_set"],
            "memory_size": config.physical_memory(),
            "max_recommended_working_set_size": limits["working_set"],
            "max_buffer_length": limits["max_buffer_length"],
        }
        self._folder = None if config.choice("NUVEC_METALLIB", ("off",)) else folder
        self._libraries: dict[str, Object | str] = {}
        self._stream = Stream(gpu)
        self.memory = Memory(gpu, self._stream)
        status = self.memory.allocate(STATUS_BYTES)
        if not status:
            raise RuntimeError("Metal cannot allocate a buffer.")
        ctypes.memset(status, 0, STATUS_BYTES)
        self.status = (status, status)
        self.upload = Kernel.over("nuvec_upload", RUNNERS["upload"], [])
        self.fence = Kernel.over("nuvec_fence", RUNNERS["fence"], [self._stream.address])
        super().__init__()

    def _open(self, family: str) -> Object | str:
        if self._folder is None:
            return "turned off by NUVEC_METALLIB"
        path = self._folder / source.library_name(family)
        if not path.exists():
            return "not built"
        try:
            return self._gpu.library_from_file(os.fsencode(path))
        except RuntimeError as error:
            return f"not loaded ({error})"

    def _precompiled(self, family: str) -> Object | str:
        """The library, or why there is none."""
        if family not in self._libraries:
            self._libraries[family] = self._open(family)
        return self._libraries[family]

    def libraries(self) -> dict[str, str]:
        lacking: dict[str, list[str]] = {}
        for family in by_family(self.catalogue()):
            if isinstance(reason := self._precompiled(family), str):
                lacking.setdefault(reason, []).append(family)
        told = [
            f"{why}, so these compile at run time: {', '.join(f)}" for why, f in lacking.items()
        ]
        return {"precompiled shaders": "; ".join(told) or "in use"}

    def catalogue(self) -> Iterable[Shader]:
        return source.precompiled()

    def compile_together(self, shaders: list[Shader]) -> None:
        library = self._compile(source.source(*shaders), source.LANGUAGE, shaders[0].family)
        for shader in shaders:
            self._load(library, shader.name, shader.threads)

    def build(self, shader: Shader) -> Kernel:
        library = self._precompiled(shader.family) if shader in source.precompiled() else None
        if not isinstance(library, Object):
            library = self._compile(source.source(shader), source.LANGUAGE, shader.name)
        return self._load(library, shader.name, shader.threads)

    def build_user_kernel(self, source: Source) -> Kernel:
        needed = math.prod(map(min, source.call.grid, source.call.threadgroup))
        language = self._gpu.limits["newest_language"]
        return self._load(
            self._compile(source.for_metal(), language, source.name), source.name, needed
        )

    def _compile(self, text: str, language: int, name: str) -> Object:
        try:
            return self._gpu.library_from_source(text.encode(), language)
        except RuntimeError as error:
            raise RuntimeError(f"[eval] Metal cannot compile {name}:\n{error}") from None

    def _load(self, library: Object, name: str, needed: int) -> Kernel:
        try:
            pipeline, threads, width = self._gpu.pipeline(library, name.encode())
        except RuntimeError as error:
            raise RuntimeError(f"[eval] Metal cannot compile {name}:\n{error}") from None
        if threads < needed or width != SIMD:
            raise RuntimeError(
                f"[eval] {name} needs {needed} threads in SIMD groups of {SIMD}; Metal offers "
                f"{threads} in groups of {width}."
            )
        words = [self._stream.address, pipeline.address]
        return Kernel.over(name, RUNNERS["launch"], words, self.owner([pipeline].clear))

    def stamps(self) -> Stamps:
        times = (ctypes.c_double * 2)()
        before, after = (
            Kernel.over("nuvec_stamp", RUNNERS["stamp"], [self._stream.address, target])
            for target in (0, ctypes.addressof(times))
        )
        return Stamps(before, after, lambda: (times[0], times[1] - times[0]))

    def allocate(self, nbytes: int) -> int:
        return self.memory.allocate(nbytes)

    def free(self, address: int, nbytes: int) -> None:
        self.memory.free(address, nbytes)

    def share(self, address: int, nbytes: int, owner: object) -> object:
        return self.memory.share(address, nbytes, owner)

    def set_wired_limit(self, limit: int) -> int:
        return self.memory.set_wired_limit(limit)

    def finished(self) -> int:
        return self._stream.finished()

    def wait(self, ticket: int, milliseconds: int) -> bool:
        return self._stream.wait(ticket, milliseconds, self.on_failure)
