"""Evaluation on demand, and the memory of the default device."""

import operator
from typing import Any

from nuvec.core import device
from nuvec.frontend import calls
from nuvec.ops.common import Place


def _bytes(limit: int, operation: str) -> int:
    if not 0 <= operator.index(limit) < 2**63:
        raise ValueError(f"[{operation}] The limit, {limit}, is not a number of bytes.")
    return limit


def eval(*args: Any) -> None:
    """Compute the arrays in `args`, which may be nested in lists, tuples and dicts, and wait.

    Whatever is no array is skipped. One call for several arrays lets them share kernels.

    >>> a = mx.ones(2) + 1
    >>> mx.eval({"result": a})
    >>> mx.graph.primitive(a) is None
    True
    """
    calls.evaluate(args, True)


def async_eval(*args: Any) -> None:
    """Start computing the arrays in `args`. Reading one of them waits for it.

    >>> a = mx.ones(2) + 1
    >>> mx.async_eval(a)
    >>> a.tolist()
    [2.0, 2.0]
    """
    calls.evaluate(args, False)


def synchronize(stream: Place = None) -> None:
    """Wait for all work on the stream's device. By default, for the default device and the CPU.

    If some of it has failed, and no wait has raised since, this does. It starts no work: arrays
    that are still lazy stay so.
    """
    device.backend(stream).synchronize()
    if stream is None:
        device.backend(device.cpu).synchronize()  # where a GPU's decompositions run


def device_info(d: device.Device | device.DeviceType | None = None) -> dict[str, str | int]:
    """The name and limits of a device, or of the default one."""
    return device.backend(d).info()


def gpu_info() -> dict[str, str | int]:
    """`device_info` of the default device if that is a GPU, or else of the first GPU, if any."""
    current = device.default_device()
    gpu = current if current.type is device.gpu else device.gpu
    return device_info(gpu) if device.is_available(gpu) else {}


def get_active_memory() -> int:
    """The bytes that arrays hold on the default device."""
    return device.backend(None).active


def get_peak_memory() -> int:
    """The most bytes that arrays have held on the default device since the last reset.

    >>> mx.reset_peak_memory()
    >>> mx.eval(mx.arange(1000.0))
    >>> mx.get_peak_memory() >= 4000
    True
    """
    return device.backend(None).peak


def reset_peak_memory() -> None:
    """Start `get_peak_memory` again from zero."""
    device.backend(None).peak = 0


def get_cache_memory() -> int:
    """The bytes that the default device keeps for reuse."""
    return device.backend(None).cached


def get_memory_limit() -> int:
    """The limit that `set_memory_limit` set."""
    return device.backend(None).memory_limit


def get_array_buffer_size(*args: Any) -> int:
    """The bytes of the buffers behind the evaluated arrays in `args`, each counted once."""
    return calls.buffer_bytes(args)


def set_cache_limit(limit: int) -> int:
    """Keep at most that many bytes for reuse. Returns the previous limit."""
    backend = device.backend(None)
    previous, backend.cache_limit = backend.cache_limit, _bytes(limit, "set_cache_limit")
    return previous


def set_memory_limit(limit: int) -> int:
    """Empty the cache rather than hold more than that many bytes. Returns the previous limit.

    Arrays that need more still get it, as long as the device has it.
    """
    backend = device.backend(None)
    previous, backend.memory_limit = backend.memory_limit, _bytes(limit, "set_memory_limit")
    return previous


def set_wired_limit(limit: int) -> int:
    """Keep up to that many bytes from being paged out. Returns the previous limit.

    It has an effect on Metal from macOS 15 on, and none elsewhere.
    """
    return device.backend(None).set_wired_limit(_bytes(limit, "set_wired_limit"))


def clear_cache() -> None:
    """Give the memory kept for reuse back to the system, on every device in use."""
    for backend in device.open_backends():
        backend.clear_cache()
