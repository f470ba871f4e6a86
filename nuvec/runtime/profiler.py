"""Times each kernel by its device's own clock, with a stamp before it and one after."""

import collections
import dataclasses
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from nuvec.runtime.plan import Kernel, Step

# The trace keeps this many launches, the latest. The rows count all.
MAX_EVENTS = 1_000_000


class Stamps(NamedTuple):
    before: Kernel
    after: Kernel
    read: Callable[[], tuple[float, float]]  # once both have run: the start and the duration


@dataclasses.dataclass
class Row:
    """One kernel's totals. `bytes` counts what it reads and writes, each once."""

    kernel: str
    device: str
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0
    candidates: frozenset[str] = frozenset()  # the choices that led to it


class Event(NamedTuple):
    kernel: str
    device: str
    start: float
    seconds: float
    bytes: int


class _Launch(NamedTuple):
    ticket: int  # no later than that of its second stamp
    step: Step
    stamps: Stamps


class Profiler:
    def __init__(self) -> None:
        self.rows: dict[tuple[str, str], Row] = {}
        self.events: collections.deque[Event] = collections.deque(maxlen=MAX_EVENTS)
        self._pending: dict[Any, collections.deque[_Launch]] = {}
        self._lock = threading.RLock()

    def stamps(self, backend: Any, steps: list[Step]) -> list[Stamps]:
        """Called just before the steps are queued."""
        self._collect(backend)
        made = [backend.stamps() for _ in steps]
        last, pending = (
            backend.submitted + 3 * len(steps),
            self._pending.setdefault(backend, collections.deque()),
        )
        pending.extend(_Launch(last, *pair) for pair in zip(steps, made, strict=True))
        return made

    def _collect(self, backend: Any) -> None:
        with self._lock:
            pending, finished = self._pending.get(backend), backend.finished()
            while pending and pending[0].ticket <= finished:
                _, step, stamps = pending.popleft()
                event = Event(step.name, backend.label, *stamps.read(), step.traffic)
                key = (event.kernel, event.device.partition(" ")[0])
                row = self.rows.setdefault(key, Row(*key))
                row.calls, row.seconds = row.calls + 1, row.seconds + event.seconds
                row.bytes += event.bytes
                row.candidates = row.candidates.union(step.candidates)
                self.events.append(event)

    def settle(self) -> None:
        """Wait for the launches that are outstanding, and count them."""
        for backend in list(self._pending):
            backend.wait(backend.submitted)
            self._collect(backend)
