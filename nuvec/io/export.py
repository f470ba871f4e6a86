"""Traced functions in files, which run without the Python that made them.

A file is in the safetensors format. Its tensors are the bytes of the constants. Its metadata holds
the format's version under "nuvec.function", the user's text under "metadata", and under "graph"
this JSON, with types and graphs as in `graph_format.py`:

    {"constants": [type, ...],
     "traces": [{"graph": graph, "keywords": [name, ...], "shapeless": bool}, ...]}

A graph's last inputs are those of the keywords. A trace with "prints": true has one more input and
output, the token of `transforms/effects.py`.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, Self

from nuvec import ops as m
from nuvec.core.builtin import ARGUMENT, OUTPUT
from nuvec.core.device import cpu
from nuvec.core.dtype import bool_
from nuvec.core.graph import rewritten
from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.io import safetensors
from nuvec.io.access import Damaged, File, reading, writing
from nuvec.io.graph_format import Json, Reader, Writer, placeholders, types_of, with_checkpoints
from nuvec.ops import polymorphic
from nuvec.ops.common import on
from nuvec.ops.exchange import raw
from nuvec.ops.primitive import Type, apply
from nuvec.transforms import effects
from nuvec.transforms.call import CALL
from nuvec.transforms.compile import compile
from nuvec.transforms.shapeless import for_any_shape

VERSION = 2
_KEY = "nuvec.function"
# What a step raises for inputs or parameters that do not fit.
_MISFITS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    StopIteration,
)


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


def _without_calls(node: Node) -> Node:
    """An output of a call stands for the result that it shows."""
    if node.primitive is not OUTPUT or node.operands[0].primitive is not CALL:
        return node
    return calls.node_of(
        apply(ARGUMENT, [calls.array_of(node.operands[0].operands[node.position])])
    )


def _traced(
    writer: Writer,
    fun: Callable[..., Any],
    arguments: tuple[list[array], list[str]],
    shapeless: bool,
    stand_in: Callable[[Node], Node] = with_checkpoints,
) -> Json:
    arrays, keywords = arguments
    count = len(arrays) - len(keywords)
    with (
        Trace() as trace,
        polymorphic.logging(trace) if shapeless else contextlib.nullcontext() as log,
        effects.Scope(trace) as scope,
    ):
        given = placeholders(trace, [(a.shape, a.dtype) for a in arrays])
        handles = [array(a) for a in given]
        result = fun(*handles[:count], **dict(zip(keywords, handles[count:], strict=True)))
        outputs = list(result) if isinstance(result, (list, tuple)) else [result]
        if not all(isinstance(a, array) for a in outputs):
            raise ValueError(
                "[export_function] The function must return an array, or a list of them."
            )
        given, outputs = given + scope.tokens, outputs + scope.results()
        any_shape = None if log is None else for_any_shape(trace, log, given, outputs)
        graph = any_shape or rewritten(calls.nodes_of(given), calls.nodes_of(outputs), stand_in)
        found = {"graph": writer.graph(graph), "keywords": keywords, "shapeless": bool(any_shape)}
        return found | {"prints": True} if scope.tokens else found


def _write(file: File, constants: list[array], traces: list[Json], metadata: str | None) -> None:
    m.eval(constants)
    content = {"constants": [[a.dtype.name, a.shape] for a in constants], "traces": traces}
    fields = {_KEY: str(VERSION), "metadata": metadata or "", "graph": json.dumps(content)}
    tensors = {str(i): raw(a) for i, a in enumerate(constants)}
    safetensors.check(tensors, fields)
    with writing(file, "", "export_function") as opened:
        safetensors.write(opened, tensors, fields)


def _parts(trace: Json, constants: list[array]) -> Iterator[dict[str, Any]]:
    """What a callback is given."""
    graph, keywords = trace["graph"], trace["keywords"]
    types = types_of(
        graph["inputs"] + [kind for step in graph["steps"] for kind in step["outputs"]]
    )
    named = {i: (f"v{i}", *kind) for i, kind in enumerate(types)}
    named |= {~i: (f"c{i}", a.shape, a.dtype) for i, a in enumerate(constants)}
    count = len(graph["inputs"])
    first = count - len(keywords) - ("prints" in trace)
    yield {"type": "inputs", "inputs": [named[i] for i in range(count)]}
    pairs = [(key, f"v{i}") for i, key in enumerate(keywords, first)]
    yield {"type": "keyword_inputs", "keywords": pairs}
    yield {"type": "outputs", "outputs": [named[i] for i in graph["outputs"]]}
    yield {"type": "constants", "constants": [(f"c{i}", a) for i, a in enumerate(constants)]}
    for step in graph["steps"]:
        first, count = count, count + len(step["outputs"])
        yield {
            "type": "primitive",
            "name": step["primitive"],
            "arguments": list(step["params"].values()),
            "inputs": [named[i] for i in step["inputs"]],
            "outputs": [named[i] for i in range(first, count)],
        }


class FunctionExporter:
    """Each call traces the function for those arguments. `close`, or leaving `with`, writes all."""

    def __init__(
        self, file: File, fun: Callable[..., Any], shapeless: bool, metadata: str | None
    ) -> None:
        self._file, self._fun, self._shapeless, self._metadata = file, fun, shapeless, metadata
        self._writer: Writer | None = Writer()
        self._traces: list[Json] = []

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if self._writer is None:
            raise RuntimeError("[exporter] It has been closed.")
        arguments = _arguments(args, kwargs, "exporter")
        self._traces.append(_traced(self._writer, self._fun, arguments, self._shapeless))

    def close(self) -> None:
        """Write the file."""
        writer, self._writer = self._writer, None
        if writer is not None:
            _write(self._file, writer.constants, self._traces, self._metadata)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._writer = None if kind else self._writer
        self.close()

    def __del__(self) -> None:
        if self._traces:
            self.close()


def exporter(
    file: File, fun: Callable[..., Any], *, shapeless: bool = False, metadata: str | None = None
) -> FunctionExporter:
    """A context manager for exporting several traces of `fun`, which share their constants.

    >>> with mx.exporter("total.fn", lambda x: x.sum()) as trace:
    ...     trace(mx.zeros(2))
    ...     trace(mx.zeros((2, 3)))
    >>> mx.import_function("total.fn")(mx.ones((2, 3)))[0].item()
    6.0
    """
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

    >>> scale = mx.array(3.0)
    >>> mx.export_function("scaled.fn", lambda x: scale * x, mx.zeros(2))
    >>> mx.import_function("scaled.fn")(mx.array([1.0, 2.0]))
    (array([3, 6], dtype=float32),)
    """
    writer, arguments = Writer(), _arguments(args, kwargs, "export_function")
    if not callable(file_or_callback):
        trace = _traced(writer, fun, arguments, shapeless)
        return _write(file_or_callback, writer.constants, [trace], metadata)
    if metadata is not None:
        raise ValueError("[export_function] Metadata needs a file, not a callback.")
    for part in _parts(_traced(writer, fun, arguments, False, _without_calls), writer.constants):
        file_or_callback(part)


def _constant(data: array, kind: Type) -> array:
    shape, dtype = kind
    with on(cpu):
        data = (data != 0 if dtype is bool_ else m.view(data, dtype)).reshape(shape)
    # A number reaches kernels as a parameter.
    return data if shape else calls.literal(data.item(), dtype)


def _printing(run: Callable[..., list[array]], *inputs: array) -> list[array]:
    *results, given_back = run(*inputs, effects.token())
    effects.complete(given_back)
    return results


class _Imported:
    """One trace of a file."""

    def __init__(self, reader: Reader, trace: Json) -> None:
        self.types, self.keywords = types_of(trace["graph"]["inputs"]), trace["keywords"]
        self._shapeless = trace["shapeless"]
        run = functools.partial(reader.run, trace["graph"], self._shapeless)
        # Building the graph once, without computing it, checks every step.
        with on(cpu):
            run(*(m.zeros(*kind) for kind in self.types))
        if trace.get("prints"):
            if self.types.pop() != ((), bool_):
                raise ValueError("its last input is no token")
            run = functools.partial(_printing, run)
        self.run = compile(run)

    def takes(self, types: list[Type], keywords: list[str]) -> bool:
        def key(listed: list[Type]) -> list[Any]:
            return [(len(shape) if self._shapeless else shape, dtype) for shape, dtype in listed]

        return keywords == self.keywords and key(types) == key(self.types)


def _opened(tensors: dict[str, array], fields: dict[str, str]) -> list[_Imported]:
    from nuvec.transforms import control  # noqa: F401 (a file may name its primitives)

    content = json.loads(fields["graph"])
    kinds, traces = types_of(content["constants"]), content["traces"]
    if fields[_KEY] == "1":
        from nuvec.io.graph_format_1 import migrated

        traces = [migrated(trace, content["constants"]) for trace in traces]
    reader = Reader([_constant(tensors[str(i)], kind) for i, kind in enumerate(kinds)])
    return [_Imported(reader, trace) for trace in traces]


def _described(types: list[Type], keywords: list[str]) -> str:
    return f"{[[dtype.name, shape] for shape, dtype in types]} with keywords {keywords}"


def import_function(file: File, return_metadata: bool = False) -> Any:
    """The function in a file, which returns a tuple of arrays; or that and the metadata.

    `export_function` writes the file. The arguments must have the shapes and dtypes of a trace in
    it, or any lengths if that is shapeless.
    """
    with reading(file, "import_function") as source:
        tensors, fields = safetensors.read(source)
        if fields.get(_KEY) not in ("1", "2"):
            found = f"version {fields[_KEY]}" if _KEY in fields else "no function"
            raise Damaged(
                f"it holds {found}, and this nuvec reads functions up to version {VERSION}"
            )
        try:
            traces = _opened(tensors, fields)
        except _MISFITS as error:
            raise Damaged(f"its graph is not valid ({type(error).__name__}: {error})") from None

    def imported(*args: Any, **kwargs: Any) -> tuple[array, ...]:
        arrays, keywords = _arguments(args, kwargs, "import_function")
        types = [(a.shape, a.dtype) for a in arrays]
        for trace in traces:
            if trace.takes(types, keywords):
                return tuple(trace.run(*arrays))
        known = "; ".join(_described(trace.types, trace.keywords) for trace in traces)
        raise ValueError(
            f"[import_function] No trace takes {_described(types, keywords)}. There are: {known}."
        )

    return (imported, fields.get("metadata", "")) if return_metadata else imported
