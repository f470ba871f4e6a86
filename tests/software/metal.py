"""The real Metal driver and the real shim, over stand-ins for Apple's frameworks in `apple/`."""

import ctypes
import functools
import hashlib
import os
import subprocess
from unittest import mock

from nuvec.backends.metal import source
from nuvec.backends.metal.backend import backend as backend
from nuvec.backends.metal.driver import MetalDriver, open_shim
from tests.software import metal_compiler, toolchain
from tests.software.metal_language import APPLE, CLANG

NEEDS = (
    "clang and GCC's Objective-C runtime (Debian 12: apt install clang-19 libobjc-12-dev "
    "libblocksruntime-dev)"
)
SHIM = toolchain.ROOT / "objc"

_COMPILE = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
)
_COUNTS = (
    "family max_buffers hold fail_next hide queues language objects buffers buffers_created "
    "resident commits dispatches barriers source_libraries file_libraries"
)


class Controls(ctypes.Structure):
    _fields_ = [("compile", _COMPILE), *((name, ctypes.c_long) for name in _COUNTS.split())]


@_COMPILE
def _compile(text, function, result, room):
    try:
        built, answer = (
            True,
            str(metal_compiler.build(text.decode(), function and function.decode())),
        )
    except RuntimeError as error:
        built, answer = False, str(error)
    data = answer.encode()[: room - 1] + b"\0"
    ctypes.memmove(result, data, len(data))
    return built


@functools.cache
def _gcc_file(name):
    return subprocess.run(
        ["gcc", f"-print-file-name={name}"], capture_output=True, text=True
    ).stdout.strip()


def is_available():
    return bool(CLANG) and all(
        os.path.isabs(_gcc_file(name)) for name in ("libobjc.so", "libBlocksRuntime.so")
    )


@functools.cache
def path():
    flags = [
        "-O1",
        "-fblocks",
        "-fno-c++-static-destructors",  # its GPU thread may still run at exit
        "-fobjc-runtime=gcc",
        "-fno-exceptions",
        "-fno-objc-exceptions",
        "-Wall",
        "-Werror",
        "-I",
        APPLE,
    ]
    # The digest makes an edit of the shim build it again.
    digest = hashlib.sha256(
        b"".join(file.read_bytes() for file in sorted(SHIM.iterdir()))
    ).hexdigest()
    sources = [
        SHIM / "shim.m",
        *sorted(APPLE.glob("*.mm")),
        toolchain.runner(),
        _gcc_file("libobjc.so"),
    ]
    libraries = ["-lBlocksRuntime", "-lstdc++", "-ldl", "-pthread", "-Wl,-z,nodelete"]
    return toolchain.shared_object(
        [
            CLANG,
            *flags,
            "-idirafter",
            _gcc_file("include"),
            f"-DSHIM_{digest}",
            *sources,
            *libraries,
        ]
    )


@functools.cache
def library():
    opened = ctypes.CDLL(path())
    opened.software_metal_controls.restype = ctypes.POINTER(Controls)
    opened.software_metal_violations.restype = ctypes.c_char_p
    opened.software_metal_controls().contents.compile = _compile
    return opened


def controls():
    return library().software_metal_controls().contents


def violations():
    """The rules that were broken since the last call."""
    return library().software_metal_violations().decode().splitlines()


def shim():
    library()
    return open_shim(str(path()))


def with_xcrun():
    """Environment variables under which `xcrun` is the stand-in."""
    return {"PATH": f"{APPLE}{os.pathsep}{os.environ['PATH']}"}


def precompiled_folder():
    """The libraries that the build makes with the stand-in for Apple's compiler."""

    def make(folder):
        with mock.patch.dict(os.environ, with_xcrun()):
            assert source.precompile(folder) == {}

    return toolchain.once(source.source(*source.precompiled()), "-metallibs", make)


def driver():
    return MetalDriver(0, shim(), precompiled_folder())
