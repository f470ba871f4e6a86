"""The primitives that compiled code builds. `ops` gives them their rules."""

from typing import Any, NamedTuple

from nuvec.base.elementwise import OPS
from nuvec.core.dtype import Dtype
from nuvec.core.primitive import Kind, Primitive

Dims = tuple[int, ...]


class ToShape(NamedTuple):
    shape: Dims


class ToDtype(NamedTuple):
    dtype: Dtype


class Permutation(NamedTuple):
    axes: Dims


class Window(NamedTuple):
    starts: Dims
    steps: Dims
    shape: Dims


class Label(NamedTuple):
    label: str  # what a placeholder stands for, if someone evaluates it


class Captures(NamedTuple):
    graph: Any
    captured: Dims  # the positions of the constants that follow the arguments as inputs


# These come first, so that their codes are small.
ELEMENTWISE = {
    name: Primitive(
        name,
        Kind.ELEMENTWISE,
        {"Full": ToShape, "AsType": ToDtype}.get(name),
        unique=name == "Copy",
        table_row=row,
    )
    for name, row in OPS.items()
}
MATMUL = Primitive("Matmul", Kind.MATMUL)
RESHAPE = Primitive("Reshape", Kind.RESHAPE, ToShape)
BROADCAST = Primitive("Broadcast", Kind.BROADCAST, ToShape)
TRANSPOSE = Primitive("Transpose", Kind.TRANSPOSE, Permutation)
SLICE = Primitive("Slice", Kind.SLICE, Window)
SLICE_UPDATE = Primitive("SliceUpdate", Kind.ASSIGN, Window)
ARGUMENT = Primitive("Argument", Kind.IDENTITY)

# The structure of the graph, which transforms handle themselves.
_STRUCTURE = "it is part of the graph's structure"
OUTPUT = Primitive("Output", Kind.OUTPUT, unexportable=_STRUCTURE)
COMPILED = Primitive("Compiled", Kind.COMPILED, Captures, unique=True, unexportable=_STRUCTURE)
PLACEHOLDER = Primitive(
    "Placeholder", Kind.PLACEHOLDER, Label, unexportable="it is another transform's argument"
)
