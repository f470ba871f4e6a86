"""The compiled kernels of the vector level in use, and BLAS."""

import ctypes
import functools
import importlib.util
import sys

from nuvec.backends.cpu import system
from nuvec.base import config, late
from nuvec.core.dtype import Dtype
from nuvec.lowering.blocks import words
from nuvec.runtime.plan import Kernel


def _choose_level() -> str:
    usable = system.levels()
    asked = config.choice("NUVEC_CPU_LEVEL", ("baseline", "avx2", "avx512", "neon"))
    if asked is not None and asked not in usable:
        raise ValueError(
            f"[nuvec] NUVEC_CPU_LEVEL={asked}, but this processor runs only: {', '.join(usable)}."
        )
    return asked or usable[-1]


LEVEL = _choose_level()
LANES = {"avx512": 16, "avx2": 8}.get(LEVEL, 4)  # the floats of a vector
# At the other levels BLAS knows more than our kernels do: Apple's matrix unit, SVE, or AVX.
HAS_OWN_GEMM = LEVEL in ("avx2", "avx512")
THREADS = config.thread_count()


@functools.cache
def _library() -> ctypes.CDLL:
    spec = importlib.util.find_spec(f"nuvec.backends.cpu._kernels_{LEVEL}")
    if spec is None:
        raise ImportError(f"[nuvec] The {LEVEL} kernels were not built. Install nuvec again.")
    library = ctypes.CDLL(spec.origin)
    library.nuvec_lookup.restype = ctypes.c_void_p
    library.nuvec_set_threads(THREADS)
    return library


@functools.cache
def find(name: str) -> int | None:
    """The address of the loop or kernel called `name`."""
    found: int | None = _library().nuvec_lookup(name.encode())
    return found


def address(name: str) -> int:
    if (found := find(name)) is None:
        raise RuntimeError(f"[eval] The CPU has no kernel {name}.")
    return found


@functools.cache
def has_amx() -> bool:
    return bool(ctypes.CFUNCTYPE(ctypes.c_bool)(address("has_amx"))())


def kernel(name: str, owner: object = None, label: str = "") -> Kernel:
    return Kernel(
        "nuvec_" + (label or name).replace(".", "_"), address("run"), address(name), owner
    )


def _symbol(library: ctypes.CDLL, *names: str) -> int:
    found = next((getattr(library, name) for name in names if hasattr(library, name)), None)
    return 0 if found is None else ctypes.cast(found, ctypes.c_void_p).value or 0


@functools.cache
def blas(routine: str, part: str = "blas") -> tuple[int, int, int]:
    """The addresses of a routine of "blas" or "lapack", and to get and set its threads, or 0."""
    if sys.platform == "darwin":
        accelerate = ctypes.CDLL("/System/Library/Frameworks/Accelerate.framework/Accelerate")
        return _symbol(accelerate, routine + "_"), 0, 0
    module = late.import_module(f"scipy.linalg.cython_{part}")
    linked = ctypes.CDLL(module.__file__)  # a search through it reaches the BLAS that it links
    get, set_ = (
        _symbol(linked, f"scipy_openblas_{verb}_num_threads", f"openblas_{verb}_num_threads")
        for verb in ("get", "set")
    )
    return system.capsule_address(module.__pyx_capi__[routine]), get, set_ if get else 0


def blas_for_gemm(dtype: Dtype) -> bytes:
    """The struct `Blas` that follows the parameters of a GEMM."""
    routine = {"float64": "dgemm", "complex64": "cgemm", "complex128": "zgemm"}.get(dtype.name)
    return words(*blas(routine or "sgemm")) if routine or not HAS_OWN_GEMM else words(0, 0, 0)
