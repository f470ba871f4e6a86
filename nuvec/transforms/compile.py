"""`compile`: trace a function once per signature, and replay its graph without running Python."""

import functools
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from nuvec.core.device import to_stream
from nuvec.core.node import Trace
from nuvec.core.recording import Recording
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.transforms.state import filled, skeleton, write

MAX_TRACES = 128


class _Traced(NamedTuple):
    recording: Recording
    result: Any  # the skeletons of the function's result and of the state that it wrote
    outputs: Any


class Compiled:
    """A function with its traces, of which the least recently used is dropped."""

    def __init__(self, fun: Callable[..., Any], inputs: Any, outputs: Any) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._inputs, self._outputs = fun, inputs, outputs
        self._traces: OrderedDict[tuple[Any, ...], _Traced] = OrderedDict()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arrays: list[array] = []
        words: list[Any] = [to_stream(None).device]
        calls.describe((args, kwargs, self._inputs), arrays, words)
        key = tuple(words)
        try:
            traced = self._traces.pop(key, None)
        except TypeError as error:
            raise ValueError(
                f"[compile] Arguments must be trees of arrays and constants: {error}."
            ) from None
        if traced is None:
            traced = self._trace(args, kwargs, arrays)
        # A captured tracer belongs to one run of an enclosing transform.
        if not traced.recording.captures_tracer:
            self._traces[key] = traced
            if len(self._traces) > MAX_TRACES:
                self._traces.popitem(last=False)
        values = iter(calls.replay(traced.recording, arrays))
        result = filled(traced.result, values)
        if self._outputs is not None:
            write(self._outputs, traced.outputs, values)
        return result

    def _trace(self, args: Any, kwargs: Any, arrays: list[array]) -> _Traced:
        given, state = skeleton((args, kwargs)), skeleton(self._inputs)
        before: list[array] = []
        calls.describe((self._inputs, self._outputs), before, [])
        kept = skeleton((self._inputs, self._outputs))
        with Trace() as trace:
            placeholders = [calls.placeholder(trace, a) for a in arrays]
            handles = map(array, placeholders)
            args, kwargs = filled(given, handles)
            values = [array(a) for a in before]
            try:
                write(self._inputs, state, handles)
                result = self._fun(*args, **kwargs)
                produced: list[array] = []
                calls.describe((result, self._outputs), produced, [])
                recording = calls.record(trace, placeholders, produced)
                return _Traced(recording, skeleton(result), skeleton(self._outputs))
            finally:
                for handle, value in zip(before, values, strict=True):
                    calls.assign(handle, value)
                write((self._inputs, self._outputs), kept, iter(before))


def compile(
    fun: Callable[..., Any], inputs: Any = None, outputs: Any = None, shapeless: bool = False
) -> Callable[..., Any]:
    """`fun`, traced once for each combination of shapes, dtypes and constant arguments.

    Every evaluation fuses anyway, so this saves the time of running Python, and changes no bit of
    the result. `inputs` and `outputs` are lists or dicts of arrays that `fun` reads or replaces
    besides its arguments; any other array that it uses is fixed when it is traced. With
    `shapeless` a new shape is traced all the same.
    """
    if not callable(fun):
        raise TypeError(f"[compile] Expected a function, not {type(fun).__name__}.")
    for name, tree in (("inputs", inputs), ("outputs", outputs)):
        if not (tree is None or isinstance(tree, (list, dict, tuple))):
            raise ValueError(
                f"[compile] {name} must be a list or a dict, not {type(tree).__name__}."
            )
    return Compiled(fun, inputs, outputs)
