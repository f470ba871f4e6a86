"""The arguments that `grad` differentiates by.

The function gets copies of their containers that hold tracers, so that other threads and closures
do not see those. What it stores in a copy is then stored in the original.
"""

from collections.abc import Callable
from typing import Any

from nuvec.base.branches import fields_of, has_attributes, is_record, rebuild
from nuvec.base.trees import tree_map
from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array


def _is_module(value: Any) -> bool:
    return isinstance(value, dict) and hasattr(value, "parameters") and has_attributes(value)


def _items(container: Any) -> dict[Any, Any]:
    if is_record(container):
        return fields_of(container)
    return dict(container if isinstance(container, dict) else enumerate(container))


class Arguments:
    def __init__(self, trace: Trace) -> None:
        self.nodes: list[Node] = []
        self._trace = trace
        self._containers: list[tuple[Any, Any, dict[Any, Any]]] = []  # original, copy, its items
        # By the id of a copy: it, its original, and for an array the node that it was given.
        self._copies: dict[int, tuple[Any, Any, Node | None]] = {}

    def enter(self, name: int | str, tree: Any) -> tuple[Any, Any]:
        """The argument for the function, and a tree in the shape of its gradient."""

        def traced(leaf: Any) -> array:
            if not isinstance(leaf, array):
                raise ValueError(
                    f"[grad] The leaves of argument {name!r} must be arrays, but one is a "
                    f"{type(leaf).__name__}. A dataclass's field can be marked as static."
                )
            tracer = calls.tracer(self._trace, leaf)
            self.nodes.append(calls.node_of(tracer))
            self._copies[id(tracer)] = tracer, leaf, self.nodes[-1]
            return tracer

        return self._copied(tree, traced)

    def _copied(self, tree: Any, leaf: Callable[[Any], Any]) -> tuple[Any, Any]:
        if not (isinstance(tree, (dict, list, tuple)) or is_record(tree)):
            return leaf(tree), None
        copy: Any
        if _is_module(tree):
            return self._module(tree, leaf)
        if isinstance(tree, dict):
            pairs = {key: self._copied(child, leaf) for key, child in tree.items()}
            copy, shape = ({key: pair[i] for key, pair in pairs.items()} for i in (0, 1))
        else:
            parts = [self._copied(child, leaf) for child in _items(tree).values()]
            copy, shape = (rebuild(tree, [part[i] for part in parts]) for i in (0, 1))
        self._note(tree, copy)
        return copy, shape

    def _module(self, module: Any, leaf: Callable[[Any], Any]) -> tuple[Any, Any]:
        made: list[tuple[Any, Any]] = []

        def alike(value: Any) -> Any:
            if not isinstance(value, (dict, list)):
                return value
            kind: Any = type(value)
            copy = kind.__new__(kind)
            if isinstance(value, list):
                copy.extend(map(alike, value))
            else:
                getattr(copy, "__dict__", {}).update(getattr(value, "__dict__", {}))
                for key, child in value.items():
                    copy[key] = alike(child)
            made.append((value, copy))
            return copy

        tracers = tree_map(leaf, module.parameters())
        whole = alike(module).update(tracers)
        for original, copy in made:
            self._note(original, copy)
        return whole, tracers

    def _note(self, original: Any, copy: Any) -> None:
        self._copies[id(copy)] = copy, original, None
        if not isinstance(copy, tuple):
            self._containers.append((original, copy, _items(copy)))

    def _original(self, value: Any) -> Any:
        _, original, node = self._copies.get(id(value), (value, value, None))
        return original if node is None or node is calls.node_of(value) else value

    def leave(self) -> None:
        for original, copy, before in self._containers:
            now = _items(copy)
            changed = {
                key: self._original(value)
                for key, value in now.items()
                if key not in before
                or value is not before[key]
                or (id(value) in self._copies and self._original(value) is value)
            }
            if isinstance(original, dict):
                for key in before.keys() - now.keys():
                    original.pop(key, None)
                for key, value in changed.items():
                    original[key] = value
            elif is_record(original):
                for key, value in changed.items():
                    object.__setattr__(original, key, value)
            elif changed or len(now) != len(before):
                original[:] = map(self._original, copy)
