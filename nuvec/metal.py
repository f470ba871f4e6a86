"""Apple's GPUs. The memory functions are those of `nuvec` itself, under their older names."""

import contextlib

from nuvec import profile
from nuvec.ops import system
from nuvec.ops.system import (
    clear_cache,
    get_active_memory,
    get_cache_memory,
    get_peak_memory,
    reset_peak_memory,
    set_cache_limit,
    set_memory_limit,
    set_wired_limit,
)

__all__ = [
    "clear_cache", "device_info", "get_active_memory", "get_cache_memory", "get_peak_memory",
    "is_available", "reset_peak_memory", "set_cache_limit", "set_memory_limit", "set_wired_limit",
    "start_capture", "stop_capture",
]  # fmt: skip

_capture = contextlib.ExitStack()


def is_available() -> bool:
    """Whether the GPU is one that nuvec runs through Metal."""
    return system.gpu_info().get("driver") == "metal"


def device_info() -> dict[str, str | int]:
    """The GPU's name and limits."""
    if not is_available():
        raise RuntimeError("[metal.device_info] This machine has no GPU that runs through Metal.")
    return system.gpu_info()


def start_capture(path: str) -> None:
    """Record kernels with `nuvec.profile`. The file is a trace for Perfetto, not one for Xcode."""
    stop_capture()
    profile.reset()
    _capture.callback(profile.save, path)
    _capture.enter_context(profile.recording())


def stop_capture() -> None:
    """End the recording, if there is one, and write its file."""
    _capture.close()
