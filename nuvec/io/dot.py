"""The lazy graph in Graphviz's DOT language."""

import json
import os
from collections.abc import Iterator
from typing import Any

from nuvec.core.node import Node
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in
from nuvec.io.access import writing


def _lines(outputs: list[Node], names: dict[Node, str]) -> Iterator[str]:
    found, stack = set(), list(outputs)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += [] if node.evaluated else node.operands
    numbers = {node: i for i, node in enumerate(sorted(found, key=lambda node: node.serial))}
    yield "digraph {"
    for node, number in numbers.items():
        operation = None if node.evaluated else node.primitive.name
        kind = None if node.likes else f"{node.dtype.name} {node.dims}"
        label = "\n".join(filter(None, [names.get(node), operation, kind]))
        shape = "rectangle" if operation else "ellipse"
        yield f"  n{number} [label={json.dumps(label, ensure_ascii=False)}, shape={shape}];"
        yield from (
            f"  n{numbers[source]} -> n{number};" for source in (node.operands if operation else ())
        )
    yield "}\n"


def export_to_dot(file: Any, *args: Any, **kwargs: array) -> None:
    """Write the unevaluated graph under the arrays to a path or a text file.

    Keywords name arrays.

    The text is in Graphviz's DOT language.

    >>> x = mx.array([1.0, 2.0])
    >>> mx.export_to_dot("graph.dot", x=x, y=mx.exp(x) + x)
    """
    names = {calls.node_of(a): name for name, a in kwargs.items()}
    text = "\n".join(_lines([calls.node_of(a) for a in arrays_in((args, kwargs))], names))
    if not isinstance(file, (str, os.PathLike)):
        file.write(text)
        return
    with writing(file, "", "export_to_dot") as opened:
        opened.write(text.encode())
