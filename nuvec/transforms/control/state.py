"""Finds the arrays that a body replaces around it, such as BatchNorm's running statistics.

A body's Python runs once, so such a change would not happen once per step, nor only in the branch
that is taken. The search starts at the function: its closure, the globals that it names, and the
containers, objects and functions among those.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in, filled, skeleton
from nuvec.ops import random_state
from nuvec.transforms.control.recording import is_new, walk

LONGEST = 4096  # A container with more items holds data, and is not searched.
_ABSENT: Any = object()


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()


def _items(holder: Any, names: Any) -> dict[Any, Any]:
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # it is still empty
            return {names: holder.cell_contents}
        return {}
    if names is not None:
        return {name: holder[name] for name in names if name in holder}
    return dict(holder if isinstance(holder, MutableMapping) else enumerate(holder))


class _Snapshot:
    def __init__(self, function: Any) -> None:
        self._arrays: list[tuple[str, array, Node]] = []
        self._holders: list[tuple[str, Any, Any, dict[Any, Any]]] = []
        self._stack, seen = [("", function)], {id(random_state.state)}
        while self._stack:
            path, value = self._stack.pop()
            if id(value) not in seen:
                seen.add(id(value))
                self._open(path, value)

    def _hold(self, path: str, holder: Any, names: Any = None) -> None:
        self._holders.append((path, holder, names, items := _items(holder, names)))
        self._stack += [
            (f"{path}.{key}", item)
            for key, item in items.items()
            if item is not None and not isinstance(item, (int, float, str, type, types.ModuleType))
        ]

    def _open(self, path: str, value: Any) -> None:
        if isinstance(value, array):
            self._arrays.append((path, value, calls.node_of(value)))
        elif isinstance(value, types.FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._hold("", cell, name)
            if value.__globals__.get("__name__", "").partition(".")[0] != "nuvec":
                self._hold("", value.__globals__, set(_names(value.__code__)))
            self._stack += [(path, default) for default in value.__defaults__ or ()]
        elif isinstance(value, types.MethodType):
            self._stack += [(".self", value.__self__), (path, value.__func__)]
        elif isinstance(value, functools.partial):
            self._stack += [(path, part) for part in (value.func, value.args, value.keywords)]
        else:
            if isinstance(value, (dict, list, tuple)) and len(value) <= LONGEST:
                self._hold(path, value)
            if type(getattr(value, "__dict__", None)) is dict:
                self._hold(path, value.__dict__)

    def undo(self) -> list[tuple[str, list[Node], list[Node]]]:
        """Put back what held arrays. For each: its path, and the nodes before and after."""
        changes = []
        for path, holder, names, before in self._holders:
            now = _items(holder, names)
            for key in {**before, **now}:
                old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
                if old is not new and (change := self._change(old, new)):
                    changes.append((f"{path}.{key}", *change))
                    _put(holder, key, old, before)
        for path, handle, node in self._arrays:
            if calls.node_of(handle) is not node:
                changes.append((path, [node], [calls.node_of(handle)]))
                calls.assign(handle, calls.array_of(node))
        return changes

    def _change(self, old: Any, new: Any) -> tuple[list[Node], list[Node]] | None:
        """A new entry with a value of its own, as in a cache, is none."""
        before, after = (calls.nodes_of(arrays_in(tree)) for tree in (old, new))
        if before or any(node.trace is not None and not node.evaluated for node in after):
            return before, after
        return None


def _put(holder: Any, key: Any, old: Any, before: dict[Any, Any]) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = None if old is _ABSENT else old
    elif isinstance(holder, list):
        holder[:] = before.values()
    elif old is _ABSENT:
        del holder[key]
    else:
        holder[key] = old


def call_without_changes(name: str, trace: Trace, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, whose changes to other arrays are undone.

    That is silent only where it has stored its arguments or results, as `model.update(carry)` does.
    """
    snapshot, given = _Snapshot(function), set(calls.nodes_of(arrays_in(args)))
    try:
        result = function(*args)
        # Fresh containers and handles, since it may return the very ones that are put back.
        result = filled(skeleton(result), map(array, arrays_in(result)))
    finally:
        changes = snapshot.undo()
    outputs = calls.nodes_of(arrays_in(result))
    steps = walk(outputs, functools.partial(is_new, trace))[0] if changes else []
    read = set(outputs).union(*(step.operands for step in steps)) - given
    for path, before, after in changes:
        gone, come = set(before) - set(after), set(after) - set(before)
        if not read.isdisjoint(gone) or not come <= given.union(outputs):
            raise ValueError(
                f"[{name}] The function changes {path[1:]}, but its Python runs only once. Pass "
                "that state in and return it, or put a layer such as BatchNorm in eval mode."
            )
    return result
