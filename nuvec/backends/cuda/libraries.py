"""Finding NVIDIA's libraries, and calling their functions."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

# Makes a GPU's context the current one.
Context = Callable[[], AbstractContextManager[None]]
MAJOR_VERSIONS = (13, 12)
# From library_types.h.
DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "complex64": 4,
    "complex128": 5,
    "bfloat16": 14,
}


def wheel(package: str, cuda: int) -> str:
    """NVIDIA's wheel for a driver of that version. Most for CUDA 13 have no suffix."""
    return f"nvidia-{package}" + ("-cu12" if cuda == 12 else "-cu13" * (package == "cudnn"))


def _folders(package: str, major: int) -> Iterator[Path]:
    """NVIDIA's wheels, then the loader's own search, then an installed toolkit."""
    for entry in sys.path:
        for name in (f"cu{major}", package):
            if (folder := Path(entry, "nvidia", name, "lib")).is_dir():
                yield folder
    yield Path()
    for root in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if root:
            yield Path(root, "lib64")


def find(name: str, package: str, newest: int = MAJOR_VERSIONS[0]) -> ctypes.CDLL | None:
    """The latest lib`name` whose major version is at most `newest`, which the driver supports."""
    for major in MAJOR_VERSIONS:
        for folder in _folders(package, major) if major <= newest else ():
            with contextlib.suppress(OSError):
                own = {"cufft": major - 1, "cusolver": major - 1, "nccl": 2, "cudnn": 9}
                version = own.get(name, major)
                library = ctypes.CDLL(str(folder / f"lib{name}.so.{version}"))
                # NVRTC opens this by name, which finds it in a wheel only once it is loaded.
                for helper in folder.glob(f"lib{name}-builtins.so.{major}.*"):
                    ctypes.CDLL(str(helper))
                return library
    return None


class Api:
    """A library whose functions return 0, or a status that `explain` puts into words."""

    def __init__(self, library: ctypes.CDLL, explain: Callable[[int], str]) -> None:
        self.library, self._explain = library, explain

    def __call__(self, name: str, *arguments: Any) -> None:
        self.check(name, getattr(self.library, name)(*arguments))

    def check(self, name: str, status: int) -> None:
        if status:
            raise RuntimeError(f"{name} failed: {self._explain(status)}.")

    def make(self, name: str, *arguments: Any, kind: Any = ctypes.c_void_p) -> Any:
        """Call a function that returns its result through its first argument."""
        result = kind()
        self(name, ctypes.byref(result), *arguments)
        return result

    def address(self, name: str) -> int:
        return ctypes.cast(getattr(self.library, name), ctypes.c_void_p).value or 0


def explaining(function: Any) -> Callable[[int], str]:
    """A library's function from a status to a C string, as one that gives a str."""
    function.restype = ctypes.c_char_p
    return lambda status: (function(status) or b"status %d" % status).decode()
