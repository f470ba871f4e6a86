"""`compile`: trace a function once per signature, and replay its graph without running Python."""

import contextlib
import contextvars
import functools
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from nuvec.base.trees import tree_flatten
from nuvec.core.device import default_device, gpu
from nuvec.core.node import Trace
from nuvec.core.recording import Recording
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in, describe, filled, shapes_of, skeleton, write
from nuvec.ops import polymorphic
from nuvec.transforms import shapeless

MAX_TRACES = 128
_enabled = True
_tracing: contextvars.ContextVar[list[array] | None] = contextvars.ContextVar(
    "tracing", default=None
)


def traced_argument() -> array | None:
    """While this thread traces a function, an array that stands for one of its arguments."""
    placeholders = _tracing.get()
    if placeholders is not None and not placeholders:
        raise ValueError("[compile] A function that communicates needs an array as an argument.")
    return placeholders[0] if placeholders else None


class _Traced(NamedTuple):
    recording: Recording
    result: Any  # the skeletons of the function's result and of the state that it wrote
    outputs: Any
    template: shapeless.Template | None


class Compiled:
    """A function with its traces, of which the least recently used is dropped."""

    def __init__(self, fun: Callable[..., Any], inputs: Any, outputs: Any, any_shape: bool) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._inputs, self._outputs, self._any_shape = fun, inputs, outputs, any_shape
        self._traces: OrderedDict[tuple[Any, ...], _Traced] = OrderedDict()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _enabled:
            return self._fun(*args, **kwargs)
        arrays: list[array] = []
        device = default_device()
        words: list[Any] = [device.type is gpu, device.index]
        describe((args, kwargs, self._inputs), arrays, words)
        key = (*words, shapes_of(arrays))
        try:
            traced = self._traces.pop(key, None)
        except TypeError as error:
            raise ValueError(
                f"[compile] Arguments must be trees of arrays and constants: {error}."
            ) from None
        if traced is None:
            traced = self._trace(key, args, kwargs, arrays)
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

    def _trace(self, key: tuple[Any, ...], args: Any, kwargs: Any, arrays: list[array]) -> _Traced:
        named = tree_flatten({"argument": dict(enumerate(args)) | kwargs, "inputs": self._inputs})
        labels = [name.replace(".", " ", 1) for name, leaf in named if isinstance(leaf, array)]
        with Trace() as trace:
            placeholders = [
                calls.placeholder(
                    trace, a.shape, a.dtype, f"{label} of a function that compile traced"
                )
                for a, label in zip(arrays, labels, strict=True)
            ]
            for other, known in list(self._traces.items()):
                if known.template and other[:-1] == key[:-1]:
                    return known._replace(
                        recording=calls.record(
                            trace, placeholders, known.template.run(placeholders)
                        )
                    )
            return self._run(trace, placeholders, skeleton((args, kwargs)))

    def _run(self, trace: Trace, placeholders: list[array], given: Any) -> _Traced:
        state = (self._inputs, self._outputs)
        kept, before = skeleton(state), arrays_in(state)
        values, handles = [array(a) for a in before], map(array, placeholders)
        args, kwargs = filled(given, handles)
        entered = _tracing.set(placeholders)
        try:
            write(self._inputs, kept[0], handles)
            with polymorphic.logging(trace) if self._any_shape else contextlib.nullcontext() as log:
                result = self._fun(*args, **kwargs)
            produced = arrays_in((result, self._outputs))
            template = (
                None if log is None else shapeless.template(trace, log, placeholders, produced)
            )
            return _Traced(
                calls.record(trace, placeholders, produced),
                skeleton(result),
                skeleton(self._outputs),
                template,
            )
        finally:
            _tracing.reset(entered)
            for handle, value in zip(before, values, strict=True):
                calls.assign(handle, value)
            write(state, kept, iter(before))


def compile(
    fun: Callable[..., Any], inputs: Any = None, outputs: Any = None, shapeless: bool = False
) -> Callable[..., Any]:
    """`fun`, traced once for each combination of shapes, dtypes and constant arguments.

    Every evaluation fuses anyway, so this saves the time of running Python, and work that is
    unused, repeated or constant. It changes no bit of the result. `inputs` and `outputs` are lists
    or dicts of arrays that `fun` reads or replaces besides its arguments; any other array that it
    uses is fixed when it is traced.

    With `shapeless`, new lengths do not run `fun` again, unless it reads a shape, reshapes or
    indexes.
    """
    if not callable(fun):
        raise TypeError(f"[compile] Expected a function, not {type(fun).__name__}.")
    for name, tree in (("inputs", inputs), ("outputs", outputs)):
        if not (tree is None or isinstance(tree, (list, dict, tuple))):
            raise ValueError(
                f"[compile] {name} must be a list or a dict, not {type(tree).__name__}."
            )
    return Compiled(fun, inputs, outputs, shapeless)


def disable_compile() -> None:
    """Make every compiled function run as plain Python, so that it can be debugged."""
    global _enabled
    _enabled = False


def enable_compile() -> None:
    """Undo `disable_compile`."""
    global _enabled
    _enabled = True
