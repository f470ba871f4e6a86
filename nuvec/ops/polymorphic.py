"""Operations that build their graph from shapes, dtypes and constants alone.

So a repeated call takes a shortcut, and a shapeless `compile` can call them again for other shapes.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, ParamSpec

from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.shortcuts import Shortcuts
from nuvec.frontend.trees import arrays_in, skeleton

P = ParamSpec("P")
_RESULT = Primitive("Argument", Kind.IDENTITY)


class Logged(NamedTuple):
    function: Callable[..., array]
    arguments: Any  # the skeleton of (args, kwargs)
    inputs: list[Node]


# Exported functions name these.
BY_NAME: dict[str, Callable[..., array]] = {}
_logs: dict[Trace, dict[Node, Logged]] = {}


@contextlib.contextmanager
def logging(trace: Trace) -> Iterator[dict[Node, Logged]]:
    """By its result, each polymorphic call that is made on values of `trace`."""
    try:
        yield _logs.setdefault(trace, {})
    finally:
        del _logs[trace]


def polymorphic(function: Callable[P, array]) -> Callable[P, array]:
    shortcut = Shortcuts(function).call

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> array:
        if not _logs:
            return shortcut(args, kwargs)
        inputs = [calls.node_of(a) for a in arrays_in((args, kwargs))]
        trace = next((node.trace for node in inputs if node.trace in _logs), None)
        if trace is None:
            return function(*args, **kwargs)
        reads, result = trace.shape_reads, function(*args, **kwargs)
        if not calls.is_traced(result):
            return result
        # A node of its own, since the result may be an input for these shapes and not for others.
        result = calls.apply(_RESULT, [result], result.shape, result.dtype)
        trace.shape_reads = reads
        _logs[trace][calls.node_of(result)] = Logged(function, skeleton((args, kwargs)), inputs)
        return result

    BY_NAME[function.__name__] = call
    return call
