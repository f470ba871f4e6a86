"""From a shader to machine code, through NVRTC and a cache on disk."""

import contextlib
import ctypes
import hashlib
import io
import os

from nuvec.backends.cuda import libraries
from nuvec.backends.gpu.shader import Shader, in_namespace, read
from nuvec.base import config
from nuvec.lowering.operands import power_of_two

# Fusion keeps every bit only while no multiply and add are contracted.
OPTIONS = ("--std=c++17", "-default-device", "--fmad=false", "--disable-warnings")
# A kernel with this file needs the target sm_90a, whose code runs on no other GPU.
HOPPER_ONLY = "wgmma.h"
# A kernel's arguments may have 32,764 bytes since CUDA 12.1.
TASK_TABLE_BYTES = 32_000


def dynamic_bytes(shader: Shader) -> int:
    """Scratch of 16-byte chunks is asked for at the launch, where it may exceed 48 KiB."""
    return 16 * int(shader.scratch[1]) if shader.scratch[0] == "Bits128" else 0


def _from_table(shader: Shader) -> tuple[str, str, str]:
    """For a kernel of many tasks (see tasks.h): their type, its argument, and its first lines."""
    capacity, size = shader.tasks
    buffers = [(t, f"b{i}") for i, t in enumerate(shader.buffers)]
    return (
        f"struct Task {{ {''.join(f'{t}* {b}; ' for t, b in buffers)}{shader.params} p; }};\n"
        f'static_assert(sizeof(Task) == {size}, "a task is as the host writes it");\n'
        f"struct Tasks {{ ulong starts[{capacity}]; Task at[{capacity}]; }};\n",
        "const __grid_constant__ Tasks tasks",
        f"  uint own = 0;\n  for (uint gap = {power_of_two(capacity) // 2}; gap; gap /= 2)\n"
        f"    if (own + gap < {capacity} && tasks.starts[own + gap] <= blockIdx.x) own += gap;\n"
        "  const uint group = blockIdx.x - uint(tasks.starts[own]);\n"
        f"  const {shader.params}& p = tasks.at[own].p;\n"
        + "".join(f"  {t}* {b} = tasks.at[own].{b};\n" for t, b in buffers),
    )


def entry(shader: Shader) -> str:
    kind, length = shader.scratch
    scratch = f"__shared__ {kind} scratch[{length}]"
    if dynamic_bytes(shader):
        scratch = f"extern __shared__ {kind} dynamic[/* {length} */];\n  {kind}* scratch = dynamic"
    buffers = "".join(f"{t}* b{i}, " for i, t in enumerate(shader.buffers))
    given = f"{buffers}const __grid_constant__ {shader.params} p"
    types, given, start = (
        _from_table(shader) if shader.tasks else ("", given, "  const uint group = blockIdx.x;\n")
    )
    bounds = f"{shader.threads}, {shader.resident}" if shader.resident else shader.threads
    cluster = f"__cluster_dims__({shader.cluster}, 1, 1) " * (shader.cluster > 1)
    return (
        f'{types}extern "C" {cluster}__global__ void __launch_bounds__({bounds})\n'
        f"{shader.name}({given}, uint beside) {{\n{start}"
        f"  {scratch};\n"
        f"  const Position at = {{group, threadIdx.x, beside}};\n"
        f"  {'' if shader.waits_itself else 'await_predecessor(beside);'}\n"
        f"  {shader.call}\n  end_after_predecessor(beside);\n}}\n"
    )


def source(*shaders: Shader) -> str:
    files = [name for shader in shaders for name in shader.files]
    code = "".join(shader.definitions + entry(shader) for shader in shaders)
    return read("prelude_cuda.h") + read("ptx.h") + in_namespace(files, code)


class Nvrtc:
    def __init__(self, newest: int = libraries.MAJOR_VERSIONS[0]) -> None:
        library = libraries.find("nvrtc", "cuda_nvrtc", newest)
        if library is None:
            wheel = libraries.wheel("cuda-nvrtc", newest)
            raise RuntimeError(
                f"NVIDIA's run-time compiler (libnvrtc, for CUDA {newest}) was not found. Install "
                f"it with: pip install {wheel}"
            )
        self._api = libraries.Api(library, libraries.explaining(library.nvrtcGetErrorString))
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._api("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self.version = f"{major.value}.{minor.value}"
        count = self._api.make("nvrtcGetNumSupportedArchs", kind=ctypes.c_int).value
        self.architectures = list(
            self._api.make("nvrtcGetSupportedArchs", kind=ctypes.c_int * count)
        )

    def _output(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._api(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        self._api(f"nvrtcGet{what}", program, data)
        return data.raw

    def compile(self, text: str, architecture: str) -> bytes:
        options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={architecture}")]
        program = self._api.make("nvrtcCreateProgram", text.encode(), b"nuvec.cu", 0, None, None)
        try:
            if self._api.library.nvrtcCompileProgram(
                program, len(options), (ctypes.c_char_p * len(options))(*options)
            ):
                log = self._output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise RuntimeError(
                    f"[eval] NVRTC {self.version} cannot compile a kernel for "
                    f"{architecture}:\n{log}"
                )
            return self._output(program, "PTX" if architecture.startswith("compute") else "CUBIN")
        finally:
            self._api("nvrtcDestroyProgram", ctypes.byref(program))


def target(compiler: Nvrtc, capability: int) -> tuple[str, int]:
    """What to compile for, and its capability.

    For a GPU that NVRTC does not know, that is PTX, which the driver translates.
    """
    known = max(number for number in compiler.architectures if number <= capability)
    return f"{'sm' if known == capability else 'compute'}_{known}", known


def _cache_folder() -> str | None:
    """The cache holds code that will run, so it must be this user's own and closed to others."""
    folder = f"{config.cache_directory()}/cuda"
    if folder.startswith("~"):
        return None
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.stat(folder)
        if status.st_uid != os.geteuid():
            return None
        if status.st_mode & 0o077:
            os.chmod(folder, 0o700)
    except OSError:
        return None
    return folder


def cached_binary(compiler: Nvrtc, text: str, architecture: str) -> bytes:
    """The compiled `text`. A cache that is damaged or cannot be written only costs time.

    A file in the cache is the SHA-256 digest of the machine code, followed by that code.
    """
    if (folder := _cache_folder()) is None:
        return compiler.compile(text, architecture)
    key = hashlib.sha256(repr((compiler.version, OPTIONS, architecture, text)).encode()).hexdigest()
    with contextlib.suppress(OSError), io.open(f"{folder}/{key}", "rb") as file:
        kept, own = file.read(), os.fstat(file.fileno()).st_uid == os.geteuid()
        if own and hashlib.sha256(kept[32:]).digest() == kept[:32]:
            return kept[32:]
    binary = compiler.compile(text, architecture)
    temporary = f"{folder}/{key}.{os.urandom(8).hex()}"
    try:
        with io.open(temporary, "wb") as entry:
            entry.write(hashlib.sha256(binary).digest() + binary)
        os.replace(temporary, f"{folder}/{key}")
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
    return binary
