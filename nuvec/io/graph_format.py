"""Graphs as JSON, in version 2 of exported functions.

    graph: {"inputs": [type, ...], "steps": [step, ...], "outputs": [value, ...]}
    step:  {"primitive": name, "inputs": [value, ...], "params": {...}, "outputs": [type, ...]}
    type:  [dtype, shape]

A value from 0 on counts a graph's inputs and then its steps' outputs; -1, -2, ... are the file's
constants. A parameter is stored as its annotation says, and may be a graph. So the names of the
primitives and of their parameters are part of the format, and a change to them needs a migration.
Every step is built through its primitive's rule for its outputs, which checks it.
"""

import itertools
import typing
from collections.abc import Sequence
from typing import Any

from nuvec.core.builtin import OUTPUT
from nuvec.core.device import Device, DeviceType, Stream, ThreadLocalStream
from nuvec.core.dtype import BY_NAME, Dtype
from nuvec.core.graph import Graph, rewritten
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import PRIMITIVES
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import filled, skeleton
from nuvec.io.access import checked_shape
from nuvec.ops import polymorphic, pooling, resampling  # noqa: F401 (a file may name its primitives)
from nuvec.ops.primitive import Type, rebuilt
from nuvec.transforms import tape
from nuvec.transforms.call import CALL, CHECKPOINT, Body

Json = Any


def placeholders(trace: Trace, types: Sequence[Type]) -> list[array]:
    return [
        calls.placeholder(trace, *kind, "an argument of an exported function") for kind in types
    ]


def with_checkpoints(node: Node) -> Node:
    """The stand-in that a file holds for a node."""
    if node.primitive is not CALL:
        return node
    arguments = list(map(calls.array_of, tape.sources(node)))
    outputs = calls.make(CHECKPOINT, arguments, Body(node.params.body), node.likes)
    return calls.node_of(outputs[0]).operands[0]


def _encode_argument(value: Any) -> Json:
    """One of an operation's. A stream is dropped, since the file may run on any device."""
    if isinstance(value, (list, tuple, range)):
        return [_encode_argument(item) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: _encode_argument(item) for key, item in value.items()}}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, Dtype):
        return {"dtype": value.name}
    if isinstance(value, array):
        return {"array": None}
    if isinstance(value, (Device, DeviceType, Stream, ThreadLocalStream)):
        return None
    return _encode_argument(value.tolist()) if hasattr(value, "tolist") else value


def _decode_argument(value: Json) -> Any:
    match value:
        case [*items]:
            return tuple(map(_decode_argument, items))
        case {"dict": items}:
            return {key: _decode_argument(item) for key, item in items.items()}
        case {"complex": parts}:
            return complex(*parts)
        case {"dtype": name}:
            return BY_NAME[name]
        case {"array": None}:
            return array(0)
    return value


class Writer:
    """Encodes graphs that share their constants."""

    def __init__(self) -> None:
        self.constants: list[array] = []
        self._numbers: dict[Node, int] = {}

    def _constant(self, node: Node) -> int:
        if node not in self._numbers:
            self._numbers[node] = ~len(self.constants)
            self.constants.append(calls.array_of(node))
        return self._numbers[node]

    def _param(self, kind: Any, value: Any) -> Json:
        if kind is Graph:
            with Trace() as trace:
                given = placeholders(trace, value.types)
                sides = map(calls.nodes_of, (given, calls.inline(value, given)))
                return self.graph(rewritten(next(sides), next(sides), with_checkpoints))
        if kind is polymorphic.Function:
            return value.__name__
        if kind is polymorphic.Skeleton:
            return _encode_argument(filled(value, itertools.repeat(array(0))))
        if hasattr(kind, "_fields"):
            return {n: self._param(k, getattr(value, n)) for n, k in kind.__annotations__.items()}
        return value.name if kind is Dtype else _encode_argument(value)

    def graph(self, graph: Graph) -> Json:
        count, steps = len(graph.types), []
        values = [*range(count), *map(self._constant, graph.constants)]
        for step, sources in graph.listing():
            primitive = step.primitive
            if primitive is OUTPUT:
                values.append(values[sources[0]] + step.position)
                continue
            if primitive.unexportable:
                raise ValueError(
                    f"[export_function] A function with a {primitive.name} operation cannot be "
                    f"exported: {primitive.unexportable}."
                )
            outputs = [[like.dtype.name, like.dims] for like in step.likes or [step]]
            params = self._param(primitive.params, step.params) if primitive.params else {}
            inputs = [values[i] for i in sources]
            steps.append(
                {
                    "primitive": primitive.name,
                    "inputs": inputs,
                    "params": params,
                    "outputs": outputs,
                }
            )
            values.append(count)
            count += len(outputs)
        types = [[dtype.name, shape] for shape, dtype in graph.types]
        return {"inputs": types, "steps": steps, "outputs": [values[i] for i in graph.results]}


def types_of(listed: Json) -> list[Type]:
    return [(checked_shape("an array", shape), BY_NAME[dtype]) for dtype, shape in listed]


def _plain(kind: Any, value: Json) -> Any:
    """A number, a text or a tuple of them, if it is what the annotation says."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if type(None) in options:
        return None if value is None else _plain(options[0], value)
    if origin is tuple:
        kinds = options[:1] * len(value) if options[-1] is ... else options
        return tuple(_plain(*pair) for pair in zip(kinds, value, strict=True))
    if origin is typing.Literal and value in options:
        return options[options.index(value)]
    if type(value) is int and abs(value) >= 2**62:
        raise ValueError(f"the parameter {value} is too large")
    if type(value) is kind or (type(value) is int and kind in (bool, float)):
        return kind(value)
    raise ValueError(f"a parameter is {value!r}, and not {kind}")


class Reader:
    def __init__(self, constants: list[array]) -> None:
        self._constants = constants

    def _param(self, kind: Any, value: Json) -> Any:
        if kind is Graph:
            with Trace() as trace:
                given = placeholders(trace, types_of(value["inputs"]))
                return calls.record(trace, given, self.run(value, False, *given))
        if kind is polymorphic.Function:
            return polymorphic.BY_NAME[value]
        if kind is polymorphic.Skeleton:
            return skeleton(_decode_argument(value))
        if hasattr(kind, "_fields"):
            return kind(**{n: self._param(kind.__annotations__[n], v) for n, v in value.items()})
        return BY_NAME[value] if kind is Dtype else _plain(kind, value)

    def _step(self, step: Json, inputs: list[array], any_shape: bool) -> list[array]:
        primitive = PRIMITIVES[step["primitive"]]
        if primitive.unexportable:
            raise ValueError(f"a file cannot hold {primitive.name}")
        params = self._param(primitive.params, step["params"]) if primitive.params else ()
        found = rebuilt(primitive, inputs, params)
        # A primitive may have gained a residual since the file was written.
        results = found[: len(step["outputs"])] if isinstance(found, list) else [found]
        # A migration may not know the types of the steps that it adds.
        for a, (dtype, shape) in zip(results, step["outputs"], strict=True):
            if dtype and (a.dtype.name != dtype or not (any_shape or a.shape == tuple(shape))):
                raise ValueError(
                    f"{primitive.name} gives {a.dtype.name} {a.shape}, not {dtype} {shape}"
                )
        return results

    def run(self, graph: Json, any_shape: bool, *inputs: array) -> list[array]:
        values = list(inputs)

        def arrays(numbers: Json) -> list[array]:
            return [values[n] if n >= 0 else self._constants[~n] for n in numbers]

        for step in graph["steps"]:
            values += self._step(step, arrays(step["inputs"]), any_shape)
        return arrays(graph["outputs"])
