"""What operations and layers tell the `compile` that is tracing them in this thread."""

import contextvars
from collections.abc import Callable
from typing import Protocol

from nuvec.frontend.array import array


class Switchable(Protocol):
    """Such as a module, which calls `note_switch` when its mode changes."""

    def _mode(self) -> object: ...


class Tracer(Protocol):
    def argument(self, source: Callable[[], array]) -> array: ...

    def watch(self, thing: Switchable) -> None: ...


current: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)
switches = 0


def at_each_call(source: Callable[[], array]) -> array:
    """`source()`, a 0-d int64 array, which a compiled function asks for anew at each call."""
    tracer = current.get()
    return source() if tracer is None else tracer.argument(source)


def watch(thing: Switchable) -> None:
    """Say that what is being built depends on the mode of `thing`."""
    if (tracer := current.get()) is not None:
        tracer.watch(thing)


def note_switch() -> None:
    global switches
    switches += 1
