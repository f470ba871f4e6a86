"""Time, calls and bytes per kernel, measured on the device.

A stamp before and after each kernel keeps a GPU from overlapping kernels, and adds some
microseconds to each. While nothing records, the profiler costs nothing.
"""

import atexit
import contextlib
import dataclasses
import json
import os
import sys
import time
from collections.abc import Iterator

from nuvec.base import config
from nuvec.io.access import writing
from nuvec.runtime import backend
from nuvec.runtime.profiler import Profiler, Row

__all__ = ["recording", "report", "reset", "save"]

_profiler = Profiler()
_recorders: list[None] = []


class Report(list[Row]):
    """The rows of `report`. It prints as a table."""

    def __str__(self) -> str:
        lines = [f"{'ms':>10} {'calls':>8} {'µs/call':>9} {'GB/s':>8}  device  kernel"]
        for row in self:
            rate = row.bytes / row.seconds / 1e9 if row.seconds else 0
            chosen = f"  ({'; '.join(sorted(row.candidates))})" if row.candidates else ""
            lines.append(
                f"{1e3 * row.seconds:10.3f} {row.calls:8} {1e6 * row.seconds / row.calls:9.1f} "
                f"{rate:8.1f}  {row.device:6}  {row.kernel}{chosen}"
            )
        seconds, calls = sum(row.seconds for row in self), sum(row.calls for row in self)
        return "\n".join([*lines, f"{1e3 * seconds:10.3f} {calls:8}  in all"])


def _start() -> None:
    _recorders.append(None)
    backend.observe(_profiler.stamps)


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """A context manager that records the kernels which any thread starts inside it.

    Arrays are lazy, so evaluate them inside. What is recorded adds up until `reset`.

    >>> mx.profile.reset()
    >>> x = mx.array([1.0, 2.0])
    >>> with mx.profile.recording():
    ...     mx.eval(mx.exp(x * 2))
    >>> [row.calls for row in mx.profile.report()]
    [1]
    """
    _start()
    try:
        yield
    finally:
        _recorders.pop()
        if not _recorders:
            backend.observe(None)


def reset() -> None:
    """Forget what has been recorded."""
    _profiler.settle()
    _profiler.rows.clear()
    _profiler.events.clear()


def report() -> Report:
    """One row per kernel and kind of device, the most time first. It waits for running work.

    A row has `kernel`, `device` ("cpu" or "gpu"), `calls`, `seconds`, `bytes` and `candidates`:
    the implementations that were chosen, such as "Matmul: GEMV". Printing the list gives a table,
    with the bandwidth that each kernel reached.
    """
    _profiler.settle()
    return Report(
        sorted(map(dataclasses.replace, _profiler.rows.values()), key=lambda r: -r.seconds)
    )


def save(path: str | os.PathLike[str]) -> None:
    """Write the latest million launches as a JSON trace that Perfetto opens.

    Each device has a track, which starts at its first launch.
    """
    _profiler.settle()
    origins: dict[str, float] = {}
    events = []
    for kernel, device, start, seconds, size in _profiler.events:
        if device not in origins:
            origins[device] = start
            track = {"name": "thread_name", "ph": "M", "args": {"name": device}}
            events.append({**track, "pid": 1, "tid": len(origins)})
        times = {"ts": 1e6 * (start - origins[device]), "dur": 1e6 * seconds}
        place = {"pid": 1, "tid": list(origins).index(device) + 1}
        events.append({"name": kernel, "ph": "X", **times, **place, "args": {"bytes": size}})
    with writing(path, "", "profile.save") as file:
        file.write(json.dumps({"traceEvents": events}).encode())


def _print_report(start: float) -> None:
    elapsed = f"{1e3 * (time.perf_counter() - start):10.3f} {'':8}  since nuvec was imported"
    print(report(), elapsed, sep="\n", file=sys.stderr)


if config.flag("NUVEC_PROFILE"):
    _start()
    atexit.register(_print_report, time.perf_counter())
