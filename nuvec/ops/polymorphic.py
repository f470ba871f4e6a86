"""Operations that build their graph from shapes, dtypes and constants alone.

So a repeated call takes a shortcut, and a shapeless `compile` can call them again for other shapes.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NewType, ParamSpec, TypeVar

from nuvec.core.builtin import ARGUMENT
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.shortcuts import Shortcuts
from nuvec.frontend.trees import arrays_in, filled, skeleton

P = ParamSpec("P")
Result = TypeVar("Result", array, list[array])
Function = NewType("Function", object)
Skeleton = NewType("Skeleton", object)  # of (args, kwargs)


class Invocation(NamedTuple):
    function: Function
    arguments: Skeleton


def _invoke(p: Any, *inputs: array) -> array:
    args, kwargs = filled(p.arguments, iter(inputs))
    return p.function(*args, **kwargs)


# A call of such an operation. It is only ever a step of a shapeless graph, and is never evaluated.
OPERATION = Primitive("Operation", params=Invocation, rebuild=_invoke)

# Exported functions name these.
BY_NAME: dict[str, Callable[..., array]] = {}
_logs: dict[Trace, dict[Node, Node]] = {}


@contextlib.contextmanager
def logging(trace: Trace) -> Iterator[dict[Node, Node]]:
    """By its result, each polymorphic call on values of `trace`, as a node of `OPERATION`."""
    try:
        yield _logs.setdefault(trace, {})
    finally:
        del _logs[trace]


def remembered(function: Callable[P, Result]) -> Callable[P, Result]:
    """Only the shortcut: neither a shapeless `compile` nor a file calls the function again."""
    shortcut = Shortcuts(function).call

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Result:
        return function(*args, **kwargs) if _logs else shortcut(args, kwargs)

    return call


def polymorphic(function: Callable[P, array]) -> Callable[P, array]:
    shortcut = Shortcuts(function).call

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> array:
        if not _logs:
            return shortcut(args, kwargs)
        inputs = arrays_in((args, kwargs))
        trace = next((node.trace for node in calls.nodes_of(inputs) if node.trace in _logs), None)
        if trace is None:
            return function(*args, **kwargs)
        reads, result = trace.shape_reads, function(*args, **kwargs)
        if not calls.is_traced(result):
            return result
        # A node of its own, since the result may be an input for these shapes and not for others.
        kind = result.shape, result.dtype
        result, trace.shape_reads = calls.make(ARGUMENT, [result], (), kind), reads
        params = Invocation(Function(function), skeleton((args, kwargs)))
        _logs[trace][calls.node_of(result)] = calls.node_of(
            calls.make(OPERATION, inputs, params, kind)
        )
        return result

    BY_NAME[function.__name__] = call
    return call
