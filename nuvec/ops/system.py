"""Evaluation on demand, and the memory of the default device."""

from typing import Any

from nuvec.core import device
from nuvec.frontend import calls
from nuvec.ops.common import Place


def eval(*args: Any) -> None:
    """Compute the arrays in `args`, which may be nested in lists, tuples and dicts, and wait."""
    calls.evaluate(args, True)


def async_eval(*args: Any) -> None:
    """Start computing the arrays in `args`. Reading one of them waits for it."""
    calls.evaluate(args, False)


def synchronize(stream: Place = None) -> None:
    """Wait for all work that has been started on the stream's device."""
    device.backend(stream).synchronize()


def device_info(d: device.Device | device.DeviceType | None = None) -> dict[str, str | int]:
    """The name and limits of a device, or of the default one."""
    return device.backend(d).info()


def get_active_memory() -> int:
    """The bytes that arrays hold on the default device."""
    return device.backend(None).active


def get_peak_memory() -> int:
    """The most bytes that arrays have held on the default device since the last reset."""
    return device.backend(None).peak


def reset_peak_memory() -> None:
    """Start `get_peak_memory` again from zero."""
    device.backend(None).peak = 0


def get_cache_memory() -> int:
    """The bytes that the default device keeps for reuse."""
    return device.backend(None).cached


def set_cache_limit(limit: int) -> int:
    """Keep at most that many bytes for reuse between evaluations. Returns the previous limit."""
    if limit < 0:
        raise ValueError(f"[set_cache_limit] The limit, {limit}, is negative.")
    backend = device.backend(None)
    previous, backend.cache_limit = backend.cache_limit, limit
    return previous


def clear_cache() -> None:
    """Give the memory kept for reuse back to the system, on every device in use."""
    for backend in device.open_backends():
        backend.clear_cache()
