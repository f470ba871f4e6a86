"""`compile`: trace a function once per signature, and replay its graph without running Python."""

import contextlib
import functools
import itertools
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from nuvec.base.branches import has_attributes
from nuvec.base.trees import tree_flatten, tree_map
from nuvec.core.device import default_device, gpu
from nuvec.core.dtype import int64
from nuvec.core.graph import Graph
from nuvec.core.node import Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in, describe, filled, shapes_of, skeleton, write
from nuvec.ops import polymorphic, random_state, tracing
from nuvec.ops.common import is_foreign_array
from nuvec.transforms import effects, shapeless
from nuvec.transforms.objects import Contents

MAX_TRACES = 128
_NO_MODES: frozenset[Any] = frozenset()
_enabled = True


class _Traced(NamedTuple):
    graph: Graph
    result: Any  # the skeletons of the function's result and of the state that it wrote
    outputs: Any
    any_shape: Graph | None  # what gives the graphs for other shapes, if anything can
    sources: list[Callable[[], array]]  # of further arguments
    prints: bool  # whether its last argument and result are a token


class _Modes:
    """Those that a function's traces have depended on, such as whether a module trains."""

    def __init__(self) -> None:
        self.watched: dict[int, weakref.ref[tracing.Switchable]] = {}
        self._known: tuple[int, frozenset[Any]] = -1, _NO_MODES

    def watch(self, thing: tracing.Switchable) -> None:
        self.watched[id(thing)], self._known = weakref.ref(thing), (-1, _NO_MODES)

    def key(self) -> frozenset[Any]:
        if self._known[0] != tracing.switches or tracing.current.get():
            alive = {n: t for n, ref in list(self.watched.items()) if (t := ref()) is not None}
            self.watched = {n: self.watched[n] for n in alive}
            self._known = tracing.switches, frozenset((n, t._mode()) for n, t in alive.items())
            # A function that calls this one depends on them too.
            for thing in alive.values():
                tracing.watch(thing)
        return self._known[1]


class _Tracer:
    def __init__(self, trace: Trace, modes: _Modes) -> None:
        self.trace, self.watch = trace, modes.watch
        self.placeholders: list[array] = []
        self.sources: list[Callable[[], array]] = []

    def placeholder(self, shape: tuple[int, ...], dtype: Any, label: str) -> array:
        text = f"{label} of a function that compile traced"
        self.placeholders.append(calls.placeholder(self.trace, shape, dtype, text))
        return self.placeholders[-1]

    def argument(self, source: Callable[[], array]) -> array:
        self.sources.append(source)
        return self.placeholder((), int64, "an exchange")


def _refuse_foreign_arrays(words: list[Any]) -> None:
    """A tensor has a hash, so it would be a constant, and a change to it would go unseen."""
    for word in filter(is_foreign_array, words):
        raise ValueError(
            f"[compile] An argument is of type {type(word).__name__}: convert it with nuvec.array."
        ) from None


class Compiled:
    """A function with its traces, of which the least recently used is dropped."""

    def __init__(self, fun: Callable[..., Any], inputs: Any, outputs: Any, any_shape: bool) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._inputs, self._outputs, self._any_shape = fun, inputs, outputs, any_shape
        # False stands for a call that changes an object among its arguments.
        self._traces: OrderedDict[tuple[Any, ...], _Traced | Literal[False]] = OrderedDict()
        self._modes = _Modes()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __hash__(self) -> int:
        """As an argument it is a constant."""
        return id(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _enabled:
            return self._fun(*args, **kwargs)
        arrays: list[array] = []
        objects: list[Any] = []
        device, modes = default_device(), self._modes
        words: list[Any] = [
            modes.key() if modes.watched else _NO_MODES,
            device.type is gpu,
            device.index,
        ]
        describe(args, arrays, words, objects)
        if kwargs:
            describe(kwargs, arrays, words, objects)
        if self._inputs is None:
            key, traced = self._find(arrays, words, objects)
            if traced:
                return self._replay(traced, arrays)
        # No other thread may draw between reading the random state and writing it.
        with random_state.lock:
            if self._inputs is not None:
                describe(self._inputs, arrays, words)
                key, traced = self._find(arrays, words, objects)
                if traced:
                    return self._replay(traced, arrays)
            random_key = random_state.state[0]
        if traced is None:
            traced = self._trace(key, args, kwargs, arrays, objects)
            # A captured tracer belongs to one run of an enclosing transform.
            if not (traced and traced.graph.captures_tracer):
                self._traces[modes.key(), *key[1:]] = traced
                if len(self._traces) > MAX_TRACES:
                    self._traces.popitem(last=False)
        if not traced:
            return self._fun(*args, **kwargs)
        with random_state.lock:
            # Another thread may have drawn during the trace. A key that is passed stays as it is.
            if not any(a is random_key for a in arrays_in((args, kwargs))):
                arrays = [random_state.state[0] if a is random_key else a for a in arrays]
            return self._replay(traced, arrays)

    def _find(
        self, arrays: list[array], words: list[Any], objects: list[Any]
    ) -> tuple[tuple[Any, ...], _Traced | Literal[False] | None]:
        if objects:
            held = Contents(objects)
            arrays += held.arrays
            words += held.words
        key = (*words, shapes_of(arrays))
        try:
            traced = self._traces.get(key)
        except TypeError as error:
            _refuse_foreign_arrays(words)
            raise ValueError(
                f"[compile] Arguments must be trees of arrays and constants: {error}."
            ) from None
        if traced is None:
            _refuse_foreign_arrays(words)
        elif len(self._traces) > 1:  # each use of a long key takes long
            self._traces[key] = self._traces.pop(key, traced)
        return key, traced

    def _replay(self, traced: _Traced, arrays: list[array]) -> Any:
        if traced.sources:
            arrays += map(tracing.at_each_call, traced.sources)
        if traced.prints:
            arrays.append(effects.token())
        # In a trace without values it joins the graph, so that a branch can hold all of it.
        found = (calls.call if effects.current.get() is None else calls.inline)(
            traced.graph, arrays
        )
        if traced.prints:
            effects.complete(found.pop())
        values = iter(found)
        result = filled(traced.result, values)
        if self._outputs is not None:
            write(self._outputs, traced.outputs, values)
        return result

    def _trace(
        self, key: tuple[Any, ...], args: Any, kwargs: Any, arrays: list[array], objects: list[Any]
    ) -> _Traced | Literal[False]:
        named = tree_flatten(dict(enumerate(args)) | kwargs, ".argument", has_attributes)
        named += tree_flatten(self._inputs, ".inputs")
        labels = [name.replace(".", " ", 1) for name, leaf in named if isinstance(leaf, array)]
        with Trace() as trace:
            tracer = _Tracer(trace, self._modes)
            for a, label in zip(
                arrays, itertools.chain(labels, itertools.repeat("an attribute")), strict=False
            ):
                tracer.placeholder(a.shape, a.dtype, label)
            for other, known in list(self._traces.items()):
                if known and known.any_shape and other[:-1] == key[:-1]:
                    outputs = shapeless.run(known.any_shape, tracer.placeholders)
                    return known._replace(graph=calls.record(trace, tracer.placeholders, outputs))
            handles = map(array, list(tracer.placeholders))
            args, kwargs = tree_map(
                lambda leaf: next(handles) if isinstance(leaf, array) else leaf,
                (args, kwargs),
                is_leaf=has_attributes,
            )
            with random_state.private_if_among((self._inputs, self._outputs)):
                return self._run(tracer, args, kwargs, objects, handles)

    def _run(
        self, tracer: _Tracer, args: Any, kwargs: Any, objects: list[Any], handles: Iterator[array]
    ) -> _Traced | Literal[False]:
        state, trace, held = (self._inputs, self._outputs), tracer.trace, Contents(objects)
        kept, before = skeleton(state), arrays_in(state)
        values = [array(a) for a in before]
        entered = tracing.current.set(tracer)
        try:
            write(self._inputs, kept[0], handles)
            for handle, placeholder in zip(held.arrays, handles, strict=True):
                calls.assign(handle, placeholder)
            given = Contents(objects)
            logging = polymorphic.logging(trace) if self._any_shape else contextlib.nullcontext()
            with logging as log, effects.Scope(trace) as scope:
                result = self._fun(*args, **kwargs)
            if not given.equals(Contents(objects)):
                return False
            placeholders = tracer.placeholders + scope.tokens
            produced = arrays_in((result, self._outputs)) + scope.results()
            any_shape = (
                None if log is None else shapeless.for_any_shape(trace, log, placeholders, produced)
            )
            graph = calls.record(trace, placeholders, produced)
            bones = skeleton(result), skeleton(self._outputs)
            return _Traced(graph, *bones, any_shape, tracer.sources, bool(scope.tokens))
        finally:
            tracing.current.reset(entered)
            for handle, value in zip(before, values, strict=True):
                calls.assign(handle, value)
            write(state, kept, iter(before))
            held.restore()


def compile(
    fun: Callable[..., Any], inputs: Any = None, outputs: Any = None, shapeless: bool = False
) -> Callable[..., Any]:
    """`fun`, traced once for each combination of shapes, dtypes and constant arguments.

    Every evaluation fuses anyway, so this saves the time of running Python, and work that is
    unused, repeated or constant. It changes no bit of the result. `inputs` and `outputs` are lists
    or dicts of arrays that `fun` reads or replaces besides its arguments; any other array that it
    uses is fixed when it is traced. It is traced again when a module that it uses has changed
    between training and evaluation, or what is frozen.

    An argument may be a module or another object. Its arrays are arguments too, and its other
    attributes constants. A call that changes such an object runs uncompiled.

    With `shapeless`, new lengths do not run `fun` again, unless it reads a shape, reshapes or
    indexes.

    >>> state = {"total": mx.array(0)}
    >>> def add(x):
    ...     print("traced")
    ...     state["total"] += x
    >>> compiled = mx.compile(add, inputs=state, outputs=state)
    >>> for number in (1, 2, 3):
    ...     compiled(mx.array(number))
    traced
    >>> state["total"].item()
    6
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


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before


def enable_compile() -> None:
    """Undo `disable_compile`."""
    global _enabled
    _enabled = True
