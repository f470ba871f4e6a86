"""Traced functions in files, which run without the Python that made them.

A file is in the safetensors format. Its tensors are the bytes of the constants. Its metadata holds
the format's version under "nuvec.function", the user's text under "metadata", and under "graph"
this JSON:

    {"constants": [[dtype, shape], ...],
     "traces": [{"inputs": [[dtype, shape], ...], "keywords": [name, ...], "shapeless": bool,
                 "steps": [[name, values, params, dtype, shape], ...], "outputs": values}, ...]}

The last inputs are those of the keywords. A value from 0 on counts a trace's inputs and then its
steps, and -1, -2, ... are the constants. A step's name is a key of `steps.BUILDERS` or, in a
shapeless trace, an operation's public name; `params` is then its [args, kwargs].
"""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, Self

from nuvec import ops as m
from nuvec.core.device import Device, DeviceType, Stream, ThreadLocalStream, cpu
from nuvec.core.dtype import BY_NAME, Dtype
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import filled
from nuvec.io import safetensors
from nuvec.io.access import Damaged, File, checked_shape, reading, writing
from nuvec.io.steps import BUILDERS, Step
from nuvec.ops import polymorphic
from nuvec.ops.common import on
from nuvec.ops.exchange import raw
from nuvec.transforms import shapeless as templates
from nuvec.transforms.compile import compile

VERSION = 1
_KEY = "nuvec.function"
Json = Any


def _arguments(
    args: tuple[Any, ...], kwargs: dict[str, Any], name: str
) -> tuple[list[array], list[str]]:
    """The arrays, with those of the keywords last.

    A tuple and a dict may stand for the arguments.
    """
    if args and isinstance(args[-1], dict) and not kwargs:
        args, kwargs = args[:-1], args[-1]
    if len(args) == 1 and isinstance(args[0], (tuple, list)):
        args = tuple(args[0])
    arrays = [*args, *(kwargs[key] for key in sorted(kwargs))]
    if not all(isinstance(a, array) for a in arrays):
        raise ValueError(
            f"[{name}] The arguments must be arrays, not {[type(a).__name__ for a in arrays]}."
        )
    return arrays, sorted(kwargs)


def _encoded(value: Any) -> Json:
    """An argument of an operation. A stream is dropped, since the file may run on any device."""
    if isinstance(value, (list, tuple, range)):
        return [_encoded(item) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: _encoded(item) for key, item in value.items()}}
    if isinstance(value, (array, Dtype, complex)):
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        return {"dtype": value.name} if isinstance(value, Dtype) else {"array": None}
    if isinstance(value, (Device, DeviceType, Stream, ThreadLocalStream)):
        return None
    return _encoded(value.tolist()) if hasattr(value, "tolist") else value


def _decoded(value: Json, arrays: Iterator[array]) -> Any:
    if not isinstance(value, dict):
        return tuple(_decoded(item, arrays) for item in value) if isinstance(value, list) else value
    ((kind, content),) = value.items()
    if kind == "dict":
        return {key: _decoded(item, arrays) for key, item in content.items()}
    return (
        next(arrays)
        if kind == "array"
        else BY_NAME[content]
        if kind == "dtype"
        else complex(*content)
    )


class _Graph:
    """Traces, and the constants that they share."""

    def __init__(self) -> None:
        self.traces: list[Json] = []
        self.constants: dict[Node, array] = {}
        self._numbers: dict[Node, int] = {}

    def add(
        self, fun: Callable[..., Any], arrays: list[array], keywords: list[str], any_shape: bool
    ) -> None:
        with Trace() as trace, polymorphic.logging(trace) as log:
            given = [
                calls.placeholder(trace, a.shape, a.dtype, "an argument of an exported function")
                for a in arrays
            ]
            inputs, count = [calls.node_of(a) for a in given], len(arrays) - len(keywords)
            result = fun(
                *map(array, given[:count]),
                **dict(zip(keywords, map(array, given[count:]), strict=True)),
            )
            outputs = list(result) if isinstance(result, (list, tuple)) else [result]
            if not all(isinstance(a, array) for a in outputs):
                raise ValueError(
                    "[export_function] The function must return an array, or a list of them."
                )
            any_shape = any_shape and templates.template(trace, log, given, outputs) is not None
            steps, values = self._steps(inputs, outputs, log if any_shape else {})
        types = [[a.dtype.name, a.shape] for a in arrays]
        self.traces.append(
            {
                "inputs": types,
                "keywords": keywords,
                "shapeless": any_shape,
                "steps": steps,
                "outputs": values,
            }
        )

    def _steps(
        self, inputs: list[Node], outputs: list[array], log: dict[Node, polymorphic.Logged]
    ) -> tuple[list[Json], list[int]]:
        def sources(node: Node) -> list[Node]:
            if node.primitive.kind == Kind.PROJECTION:
                return [node.operands[0].operands[node.primitive.params[0]]]
            return log[node].inputs if node in log else node.operands

        numbers = {node: i for i, node in enumerate(inputs)}
        needed, stack = set(), [calls.node_of(a) for a in outputs]
        while stack:
            node = stack.pop()
            if node not in needed and node not in numbers and calls.is_traced(calls.array_of(node)):
                needed.add(node)
                stack += sources(node)

        def number(node: Node) -> int:
            if node not in numbers and node not in self._numbers:
                self.constants[node], self._numbers[node] = (
                    calls.array_of(node),
                    ~len(self._numbers),
                )
            return numbers[node] if node in numbers else self._numbers[node]

        steps = []
        for node in sorted(needed, key=lambda node: node.serial):
            name, params = node.primitive.name, node.primitive.params
            if node in log:
                given = filled(log[node].arguments, map(calls.array_of, sources(node)))
                name, params = log[node].function.__name__, given
            elif node.primitive.kind == Kind.PROJECTION:
                name, params = "Argument", ()
            elif name not in BUILDERS:
                raise ValueError(
                    f"[export_function] A function with a {name} operation cannot be exported."
                )
            steps.append(
                [
                    name,
                    list(map(number, sources(node))),
                    _encoded(params),
                    node.dtype.name,
                    node.dims,
                ]
            )
            numbers[node] = len(numbers)
        return steps, [number(calls.node_of(a)) for a in outputs]

    def write(self, file: File, metadata: str | None) -> None:
        constants = list(self.constants.values())
        m.eval(constants)
        graph = {"constants": [[a.dtype.name, a.shape] for a in constants], "traces": self.traces}
        fields = {_KEY: str(VERSION), "metadata": metadata or "", "graph": json.dumps(graph)}
        tensors = {str(i): raw(a) for i, a in enumerate(constants)}
        safetensors.check(tensors, fields)
        with writing(file, "", "export_function") as opened:
            safetensors.write(opened, tensors, fields)

    def report(self, callback: Callable[[dict[str, Any]], Any]) -> None:
        (trace,), constants = self.traces, list(self.constants.values())
        types = [
            (tuple(shape), BY_NAME[dtype]) for *_, dtype, shape in trace["inputs"] + trace["steps"]
        ]

        def described(values: Any) -> list[tuple[Any, ...]]:
            return [
                (f"v{i}", *types[i])
                if i >= 0
                else (f"c{~i}", constants[~i].shape, constants[~i].dtype)
                for i in values
            ]

        count = len(trace["inputs"])
        named = [
            (key, f"v{i}")
            for i, key in enumerate(trace["keywords"], count - len(trace["keywords"]))
        ]
        callback({"type": "inputs", "inputs": described(range(count))})
        callback({"type": "keyword_inputs", "keywords": named})
        callback({"type": "outputs", "outputs": described(trace["outputs"])})
        callback(
            {"type": "constants", "constants": [(f"c{i}", a) for i, a in enumerate(constants)]}
        )
        for i, (name, values, params, _, _) in enumerate(trace["steps"], count):
            sides = {"inputs": described(values), "outputs": described([i])}
            callback({"type": "primitive", "name": name, "arguments": params, **sides})


class FunctionExporter:
    """Each call traces the function for those arguments. `close`, or leaving `with`, writes all."""

    def __init__(
        self, file: File, fun: Callable[..., Any], shapeless: bool, metadata: str | None
    ) -> None:
        self._file, self._fun, self._shapeless, self._metadata = file, fun, shapeless, metadata
        self._graph: _Graph | None = _Graph()

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if self._graph is None:
            raise RuntimeError("[exporter] It has been closed.")
        self._graph.add(self._fun, *_arguments(args, kwargs, "exporter"), self._shapeless)

    def close(self) -> None:
        """Write the file."""
        graph, self._graph = self._graph, None
        if graph is not None:
            graph.write(self._file, self._metadata)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._graph = None if kind else self._graph
        self.close()

    def __del__(self) -> None:
        if self._graph is not None and self._graph.traces:
            self.close()


def exporter(
    file: File, fun: Callable[..., Any], *, shapeless: bool = False, metadata: str | None = None
) -> FunctionExporter:
    """A context manager for exporting several traces of `fun`, which share their constants."""
    return FunctionExporter(file, fun, shapeless, metadata)


def export_function(
    file_or_callback: File | Callable[[dict[str, Any]], Any],
    fun: Callable[..., Any],
    *args: Any,
    shapeless: bool = False,
    metadata: str | None = None,
    **kwargs: Any,
) -> None:
    """Save `fun`, traced for arrays like those given, with the arrays that it captures.

    With `shapeless` it takes other lengths too, unless it reads a shape, reshapes or indexes. A
    callback in place of the file gets a dict for the inputs, keywords, outputs, constants and each
    primitive.
    """
    graph = _Graph()
    if callable(file_or_callback) and metadata is not None:
        raise ValueError("[export_function] Metadata needs a file, not a callback.")
    any_shape = shapeless and not callable(file_or_callback)
    graph.add(fun, *_arguments(args, kwargs, "export_function"), any_shape)
    if callable(file_or_callback):
        graph.report(file_or_callback)
    else:
        graph.write(file_or_callback, metadata)


def _run(trace: Json, constants: list[array], *inputs: array) -> tuple[array, ...]:
    values = list(inputs)

    def value(number: int) -> array:
        return values[number] if number >= 0 else constants[~number]

    for name, numbers, params, dtype, shape in trace["steps"]:
        step = Step(name, list(map(value, numbers)), checked_shape(name, shape), BY_NAME[dtype])
        params = _decoded(params, iter(step.inputs))
        if name in BUILDERS:
            result = BUILDERS[name](step, *params)
        else:
            result = polymorphic.BY_NAME[name](*params[0], **params[1])
        if result.dtype is not step.dtype or not (trace["shapeless"] or result.shape == step.shape):
            raise ValueError(
                f"{name} gives {result.dtype.name} {result.shape}, not {dtype} {shape}"
            )
        values.append(result)
    return tuple(map(value, trace["outputs"]))


def _signature(types: Json, keywords: Json, any_shape: bool) -> Json:
    return [[dtype, len(shape) if any_shape else list(shape)] for dtype, shape in types], keywords


def _opened(tensors: dict[str, array], text: str) -> list[tuple[Json, Callable[..., Any]]]:
    graph, constants, found = json.loads(text), [], []
    for i, (dtype, shape) in enumerate(graph["constants"]):
        with on(cpu):
            data = (
                tensors[str(i)] != 0 if dtype == "bool" else m.view(tensors[str(i)], BY_NAME[dtype])
            )
            data = data.reshape(checked_shape("a constant", shape))
        # A number reaches kernels as a parameter.
        constants.append(data if shape else calls.literal(data.item(), data.dtype))
    for trace in graph["traces"]:
        run = functools.partial(_run, trace, constants)
        # Building the graph once, without computing it, checks every step.
        with on(cpu):
            run(
                *(
                    m.zeros(checked_shape("an input", shape), BY_NAME[dtype])
                    for dtype, shape in trace["inputs"]
                )
            )
        found.append(
            ({key: trace[key] for key in ("inputs", "keywords", "shapeless")}, compile(run))
        )
    return found


def import_function(file: File, return_metadata: bool = False) -> Any:
    """The function in a file, which returns a tuple of arrays; or that and the metadata."""
    with reading(file, "import_function") as source:
        tensors, fields = safetensors.read(source)
        if fields.get(_KEY) != str(VERSION):
            found = f"version {fields[_KEY]}" if _KEY in fields else "no function"
            raise Damaged(f"it holds {found}, and this nuvec reads functions of version {VERSION}")
        try:
            traces = _opened(tensors, fields["graph"])
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            RuntimeError,
            StopIteration,
        ) as error:
            raise Damaged(f"its graph is not valid ({type(error).__name__}: {error})") from None

    def imported(*args: Any, **kwargs: Any) -> tuple[array, ...]:
        arrays, keywords = _arguments(args, kwargs, "import_function")
        types = [[a.dtype.name, a.shape] for a in arrays]
        for trace, run in traces:
            any_shape = trace["shapeless"]
            if _signature(types, keywords, any_shape) == _signature(
                trace["inputs"], trace["keywords"], any_shape
            ):
                return tuple(run(*arrays))
        known = "; ".join(
            f"{trace['inputs']} with keywords {trace['keywords']}" for trace, _ in traces
        )
        raise ValueError(
            f"[import_function] No trace takes {types} with keywords {keywords}. There are: "
            f"{known}."
        )

    return (imported, fields.get("metadata", "")) if return_metadata else imported
