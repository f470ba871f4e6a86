"""One NVIDIA GPU, through the driver API. `stream.h` holds the part that runs per command."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nuvec.backends.cuda import (
    attention,
    compiler,
    cublas,
    cudnn,
    cufft,
    cusolver,
    libraries,
    nccl,
    quantized,
    staged,
    thin,
)
from nuvec.backends.cuda.stream import (
    EVENTS,
    FUNCTIONS,
    RUNNERS,
    SPARE_EVENTS,
    SPARE_STREAMS,
    Stream,
)
from nuvec.backends.cuda.tilings import HOPPER, PORTABLE, SLICED
from nuvec.backends.gpu import attention as shared_attention
from nuvec.backends.gpu import kernels, tilings
from nuvec.backends.gpu.driver import Driver, Joined
from nuvec.backends.gpu.shader import Shader
from nuvec.backends.gpu.user_source import Source
from nuvec.base import config
from nuvec.lowering.blocks import words
from nuvec.lowering.communication import Channel
from nuvec.runtime.bounds import STATUS_BYTES
from nuvec.runtime.plan import Kernel
from nuvec.runtime.profiler import Stamps

# From cuda.h.
_OUT_OF_MEMORY = 2
_MULTIPROCESSORS, _CAPABILITY_MAJOR, _CAPABILITY_MINOR, _MOST_SHARED = 16, 75, 76, 97
_STREAM_NON_BLOCKING, _EVENT_DISABLE_TIMING, _HOST_PORTABLE_AND_MAPPED = 1, 2, 3
_LEGACY_STREAM, _MAX_DYNAMIC_SHARED = 1, 8


def open_api(path: str = "libcuda.so.1") -> libraries.Api:
    try:
        library = ctypes.CDLL(path)
    except OSError:
        raise RuntimeError(f"NVIDIA's driver ({path}) is not installed.") from None

    def explain(status: int) -> str:
        text = ctypes.c_char_p()
        library.cuGetErrorString(status, ctypes.byref(text))
        return (text.value or b"status %d" % status).decode()

    return libraries.Api(library, explain)


class CudaDriver(Driver):
    languages = ("metal", "cuda", "binary")

    def __init__(
        self, index: int, api: libraries.Api | None = None, nvrtc: compiler.Nvrtc | None = None
    ) -> None:
        self._api = api = api or open_api()
        api("cuInit", 0)
        count = api.make("cuDeviceGetCount", kind=ctypes.c_int).value
        if not 0 <= index < count:
            raise RuntimeError(f"NVIDIA's driver shows {count} GPUs.")
        self._device = device = api.make("cuDeviceGet", index, kind=ctypes.c_int)
        self._version = api.make("cuDriverGetVersion", kind=ctypes.c_int).value // 1000
        major, minor, cores, self.scratch_bytes = (
            api.make("cuDeviceGetAttribute", number, device, kind=ctypes.c_int).value
            for number in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _MULTIPROCESSORS, _MOST_SHARED)
        )
        name = ctypes.create_string_buffer(256)
        api("cuDeviceGetName", name, len(name), device)
        if major < 8 or self._version < 12:
            raise RuntimeError(
                f"{name.value.decode()} is sm_{major}{minor} under CUDA {self._version}; nuvec "
                "needs sm_80 and CUDA 12, or later."
            )
        self._nvrtc = nvrtc or compiler.Nvrtc(self._version)
        self._architecture, capability = compiler.target(self._nvrtc, 10 * major + minor)
        self.hopper = self._architecture == "sm_90"
        self.portable, self.cores = config.flag("NUVEC_PORTABLE"), cores
        self.tilings = PORTABLE + (SLICED + HOPPER * self.hopper) * (not self.portable)
        # From sm_90 on, our kernels use programmatic dependent launch.
        self._early = api.address("cuLaunchKernelEx") if capability >= 90 else 0
        self.info = {
            "driver": "cuda",
            "device_name": name.value.decode(),
            "architecture": f"sm_{major}{minor}",
            "compiled_for": self._architecture,
            "multiprocessors": cores,
            "nvrtc": self._nvrtc.version,
            "total_memory": api.make("cuDeviceTotalMem_v2", device, kind=ctypes.c_size_t).value,
        }
        # The primary context, which PyTorch and JAX share.
        self._context = api.make("cuDevicePrimaryCtxRetain", device)
        with self._current():
            stream = api.make("cuStreamCreate", _STREAM_NON_BLOCKING).value
            events = [api.make("cuEventCreate", _EVENT_DISABLE_TIMING).value for _ in range(EVENTS)]
            side = api.make("cuStreamCreate", _STREAM_NON_BLOCKING).value
            arrival = api.make("cuEventCreate", _EVENT_DISABLE_TIMING).value
            status = api.make(
                "cuMemHostAlloc", ctypes.c_size_t(STATUS_BYTES), _HOST_PORTABLE_AND_MAPPED
            ).value
        ctypes.memset(status, 0, STATUS_BYTES)
        self.status, self.shared_stream = (status, status), stream
        self._stream = Stream(
            [api.address(f) for f in FUNCTIONS], self._context.value, stream, events
        )
        self.upload = self._kernel("upload", "nuvec_upload")
        self.early_upload = self._kernel("early_upload", "nuvec_upload", side, arrival)
        self.fence = self._kernel("fence", "nuvec_fence")
        self.capture = self._graph
        self.join = self._joined if self._version >= 13 else None
        # CUDA gives only the time between events, so a stamp is placed after the one before it.
        self._latest: ctypes.c_void_p | None = None
        self._clock = 0.0
        super().__init__()

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._api("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._api.make("cuCtxPopCurrent_v2")

    def _kernel(self, runner: str, name: str, *members: int, owner: object = None) -> Kernel:
        """A kernel whose handle points to the stream, followed by `members`."""
        return Kernel.over(name, RUNNERS[runner], [self._stream.address, *members], owner)

    @functools.cached_property
    def _spares(self) -> bytes:
        with self._current():
            made = [
                self._api.make("cuStreamCreate", _STREAM_NON_BLOCKING) for _ in range(SPARE_STREAMS)
            ]
            made += [
                self._api.make("cuEventCreate", _EVENT_DISABLE_TIMING) for _ in range(SPARE_EVENTS)
            ]
        return words(*(handle.value for handle in made))

    def _graph(self, first: int) -> Kernel | None:
        if not (graph := self._stream.capture(self._spares, first)):
            return None
        owner = ctypes.c_void_p(graph)
        weakref.finalize(owner, self._destroy, graph, os.getpid()).atexit = False
        return self._kernel("replay", "nuvec_replay", graph, self.status[0], owner=owner)

    def _destroy(self, graph: int, process: int) -> None:
        if process == os.getpid():
            self._api.library.cuGraphExecDestroy(ctypes.c_void_p(graph))

    def catalogue(self) -> Iterable[Shader]:
        yield from kernels.catalogue(float64=True)
        yield from tilings.catalogue(self.tilings)
        yield from shared_attention.catalogue(self.tilings)
        yield from attention.catalogue(False, self.scratch_bytes)
        yield from attention.catalogue(True) if self.hopper else ()
        yield from quantized.catalogue()
        yield from staged.catalogue(self.hopper)
        yield from thin.catalogue()
        yield from cusolver.catalogue()

    def _binary(self, *shaders: Shader) -> bytes:
        special = any(compiler.HOPPER_ONLY in shader.files for shader in shaders)
        target = self._architecture + "a" * special
        return compiler.cached_binary(self._nvrtc, compiler.source(*shaders), target)

    def compile_together(self, shaders: list[Shader]) -> None:
        self._binary(*shaders)

    def build(self, shader: Shader) -> Kernel:
        binary = self._binary(shader)
        shared_bytes = compiler.dynamic_bytes(shader)
        return self._load(binary, shader.name, shared_bytes, 1, self._early, *shader.tasks)

    def _joined(self, shader: Shader, param_bytes: int, waits: bool) -> Joined | None:
        size = 8 * len(shader.buffers) + param_bytes
        tasks = compiler.TASK_TABLE_BYTES // (8 + size), size
        many = shader._replace(name=f"{shader.name}_many", tasks=tasks)
        if not (waits or self.kernels.prepare(many)):
            return None
        launch = self.kernels.get(many)
        task = self._kernel("task", many.name, 0, 0, 0, 0, *tasks, owner=launch)
        return task, launch, tasks[0]

    def _load(
        self,
        binary: bytes,
        name: str,
        shared_bytes: int,
        arguments: int,
        early: int = 0,
        *tasks: int,
    ) -> Kernel:
        with self._current():
            module = self._api.make("cuModuleLoadData", binary)
            function = self._api.make("cuModuleGetFunction", module, name.encode())
            if shared_bytes:
                self._api("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, shared_bytes)
        owner = self.owner(functools.partial(self._unload, module))
        members = function.value, shared_bytes, arguments, early, *tasks
        return self._kernel("tasks" if tasks else "launch", name, *members, owner=owner)

    def _unload(self, module: ctypes.c_void_p) -> None:
        with self._current():
            self._api("cuModuleUnload", module)

    def build_user_kernel(self, source: Source) -> Kernel:
        kernel = source.call.kernel
        if isinstance(kernel.source, bytes):
            return self._load(
                kernel.source, kernel.name, kernel.shared_bytes, len(source.call.scalars) // 8
            )
        binary = compiler.cached_binary(self._nvrtc, source.for_cuda(), self._architecture)
        return self._load(binary, source.name, kernel.shared_bytes, 1)

    def stamps(self) -> Stamps:
        with self._current():
            events = [self._api.make("cuEventCreate", 0) for _ in range(2)]

        def read() -> tuple[float, float]:
            with self._current():
                if self._latest is not None:
                    self._clock += self._between(self._latest, events[0])
                    self._api("cuEventDestroy_v2", self._latest)
                self._latest, seconds = events[0], self._between(*events)
                self._api("cuEventDestroy_v2", events[1])
            return self._clock, seconds

        before, after = (self._kernel("stamp", "nuvec_stamp", event.value) for event in events)
        return Stamps(before, after, read)

    def _between(self, first: ctypes.c_void_p, second: ctypes.c_void_p) -> float:
        return (
            float(self._api.make("cuEventElapsedTime", first, second, kind=ctypes.c_float).value)
            / 1e3
        )

    def allocate(self, nbytes: int) -> int:
        address = ctypes.c_uint64()
        with self._current():
            status = self._api.library.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(nbytes))
        if status == _OUT_OF_MEMORY:
            return 0
        self._api.check("cuMemAlloc", status)
        return address.value

    def free(self, address: int, nbytes: int) -> None:
        with self._current():
            self._api("cuMemFree_v2", ctypes.c_uint64(address))

    def download(self, target: int, source: int, nbytes: int) -> None:
        self._stream.download(target, source, nbytes)

    def finished(self) -> int:
        return self._stream.finished()

    def wait(self, ticket: int, milliseconds: int) -> bool:
        return self._stream.wait(ticket, milliseconds)

    def precede(self, stream: int | None) -> None:
        if stream not in (-1, self.shared_stream):
            with self._current():
                event = self._api.make("cuEventCreate", _EVENT_DISABLE_TIMING)
                self._api("cuEventRecord", event, ctypes.c_void_p(self.shared_stream))
                self._api("cuStreamWaitEvent", ctypes.c_void_p(stream or _LEGACY_STREAM), event, 0)
                self._api("cuEventDestroy_v2", event)

    def wait_for_others(self) -> None:
        with self._current():
            self._api("cuCtxSynchronize")

    @functools.cached_property
    def fft(self) -> cufft.Transforms | None:
        library = None if self.portable else libraries.find("cufft", "cufft", self._version)
        stream = self.shared_stream or 0
        kernel = functools.partial(self._kernel, "transform")
        return cufft.Transforms(library, stream, self._current, kernel) if library else None

    @functools.cached_property
    def blas(self) -> cublas.Blas | None:
        library = None if self.portable else libraries.find("cublasLt", "cublas", self._version)
        with self._current():
            kernel = functools.partial(self._kernel, "multiply")
            return cublas.Blas(library, self._current, kernel) if library else None

    @functools.cached_property
    def dnn(self) -> cudnn.Convolutions | None:
        # It needs cuBLASLt, which it finds in a wheel only once that is loaded.
        library = self.blas and libraries.find("cudnn", "cudnn", self._version)
        with self._current():
            kernel = functools.partial(self._kernel, "convolve")
            return cudnn.Convolutions(library, self._current, kernel) if library else None

    @functools.cached_property
    def solver(self) -> cusolver.Solver | None:
        # cuSOLVER needs cuBLAS, which comes first so that both are of one installation.
        blas = None if self.portable else libraries.find("cublas", "cublas", self._version)
        library = blas and libraries.find("cusolver", "cusolver", self._version)
        if not (blas and library):
            return None
        stream, kernel = self.shared_stream or 0, functools.partial(self._kernel, "routine")
        with self._current():
            return cusolver.Solver(library, blas, stream, self._current, kernel)

    def libraries(self) -> dict[str, str]:
        absent = "turned off" if self.portable else "not found, so {} are slow: pip install {}"
        packages = ("cublas", "cudnn", "cufft", "cusolver")
        blas, dnn, fft, solver = (libraries.wheel(package, self._version) for package in packages)
        return {
            "cuBLASLt": "in use" if self.blas else absent.format("matmuls", blas),
            "cuDNN": "in use" if self.dnn else absent.format("some convolutions", dnn),
            "cuFFT": "in use" if self.fft else absent.format("transforms", fft),
            "cuSOLVER": "in use" if self.solver else absent.format("decompositions", solver),
        }

    def free_memory(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        with self._current():
            self._api("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def channel_identity(self) -> str:
        nccl.load(self._version)
        return bytes(
            self._api.make("cuDeviceGetUuid_v2", self._device, kind=ctypes.c_ubyte * 16)
        ).hex()

    def channel(self, rank: int, size: int, gather: Callable[[Any], list[Any]]) -> Channel:
        kernel = functools.partial(self._kernel, "exchange")
        with self._current():
            return nccl.NcclChannel(nccl.load(self._version), rank, size, gather, kernel)
