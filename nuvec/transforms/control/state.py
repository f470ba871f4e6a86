"""Finds the arrays that a body replaces around it, such as BatchNorm's running statistics.

A body's Python runs once, so such a change would not happen once per step, nor only in the branch
that is taken. The search starts at the function, and goes through closures, containers, objects and
iterators. Of globals, classes and modules it follows what the code that it has found names.
"""

import collections
import contextlib
import functools
import gc
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in
from nuvec.ops import random_state
from nuvec.transforms.control.matching import modules_in, with_new_handles
from nuvec.transforms.control.recording import is_new, walk

LONGEST = 4096  # A container with more items holds data, and is not searched.
_STATELESS = sys.stdlib_module_names | {"nuvec", "numpy", "scipy"}  # whose globals hold no array
_ABSENT: Any = object()

Change = tuple[str, list[Node], list[Node]]  # a path, and its nodes before and after


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()


def _may_have_state(module: Any) -> bool:
    return str(module).partition(".")[0] not in _STATELESS


class _Holder:
    """A dict, a list, a tuple or a deque, with what it holds at first. Or only the `keys` of it."""

    def __init__(self, path: str, holder: Any, keys: Iterable[Any] | None = None) -> None:
        self.path, self.holder, self.keys = path, holder, keys
        self.before = self.items()

    def items(self) -> dict[Any, Any]:
        if self.keys is not None:
            return {key: self.holder[key] for key in self.keys if key in self.holder}
        return dict(self.holder if isinstance(self.holder, dict) else enumerate(self.holder))

    def put(self, key: Any, old: Any) -> None:
        if not isinstance(self.holder, dict):
            self.holder.clear()
            self.holder.extend(self.before.values())
        elif old is _ABSENT:
            del self.holder[key]
        else:
            self.holder[key] = old

    def undo(self) -> Iterator[Change]:
        """Put back what held arrays. A new entry with a value of its own, as in a cache, stays."""
        now = self.items()
        for key in self.before | now:
            old, new = self.before.get(key, _ABSENT), now.get(key, _ABSENT)
            if old is not new:
                before, after = (calls.nodes_of(arrays_in(tree)) for tree in (old, new))
                if before or any(node.trace is not None and not node.evaluated for node in after):
                    self.put(key, old)
                    yield f"{self.path}.{key}", before, after


class _Class(_Holder):
    def items(self) -> dict[Any, Any]:
        return {key: vars(self.holder)[key] for key in self.keys or () if key in vars(self.holder)}

    def put(self, key: Any, old: Any) -> None:
        delattr(self.holder, key) if old is _ABSENT else setattr(self.holder, key, old)


class _Slots(_Holder):
    """An object's slots or a closure's cells: by name, the descriptor and what it describes."""

    def items(self) -> dict[Any, Any]:
        found = {}
        for key, (descriptor, owner) in self.holder.items():
            with contextlib.suppress(AttributeError, ValueError):  # it is still empty
                found[key] = descriptor.__get__(owner)
        return found

    def put(self, key: Any, old: Any) -> None:
        descriptor, owner = self.holder[key]
        descriptor.__delete__(owner) if old is _ABSENT else descriptor.__set__(owner, old)


def _parts(iterator: Any) -> list[Any]:
    """What it refers to, also through the iterators that it draws from, and what they have left."""
    found, stack = {id(iterator): iterator}, [iterator]
    while stack:
        for part in gc.get_referents(stack.pop()):
            if id(part) not in found:
                found[id(part)] = part
                stack += [part] * isinstance(part, (Iterator, tuple, types.MethodWrapperType))
    return [(a, operator.length_hint(a) if isinstance(a, Iterator) else 0) for a in found.values()]


def _has_advanced(iterator: Any, before: list[Any]) -> bool:
    """Over arrays."""
    after = _parts(iterator)
    moved = [(id(a), n) for a, n in before] != [(id(a), n) for a, n in after]
    return moved and bool(arrays_in(before + after))


class _Snapshot:
    def __init__(self, roots: dict[str, Any]) -> None:
        self._arrays: list[tuple[str, array, Node]] = []
        self._iterators: list[tuple[str, Any, list[Any]]] = []
        self._holders: list[_Holder] = []
        self._named = {"__call__", "__next__"}
        # Classes and modules, with the names that have been followed in each.
        self._spaces: list[tuple[str, Any, set[str]]] = []
        self._stack, seen = list(roots.items()), {id(random_state.state)}
        while self._stack:
            path, value = self._stack.pop()
            if id(value) not in seen:
                seen.add(id(value))
                self._open(path, value)
            if not self._stack:
                self._follow_names()

    def _hold(self, holder: _Holder) -> None:
        self._holders.append(holder)
        self._stack += [
            (f"{holder.path}.{key}", item)
            for key, item in holder.before.items()
            if item is not None and not isinstance(item, (int, float, str))
        ]

    def _follow_names(self) -> None:
        for path, space, followed in self._spaces:
            if names := self._named - followed:
                followed |= names
                is_class = isinstance(space, type)
                self._hold(
                    _Class(path, space, names) if is_class else _Holder(path, vars(space), names)
                )

    def _open(self, path: str, value: Any) -> None:
        if isinstance(value, array):
            self._arrays.append((path, value, calls.node_of(value)))
        elif isinstance(value, types.FunctionType):
            self._open_function(path, value)
        elif isinstance(value, types.MethodType):
            self._stack += [(".self", value.__self__), (path, value.__func__)]
        elif isinstance(value, functools.partial):
            self._stack += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, (staticmethod, classmethod, property)):
            self._stack += [(path, part) for part in gc.get_referents(value)]
        elif isinstance(value, type):
            if _may_have_state(value.__module__):
                self._spaces.append((f".{value.__name__}", value, set()))
                self._stack += [(path, base) for base in value.__bases__]
        elif isinstance(value, types.ModuleType):
            if _may_have_state(value.__name__):
                self._spaces.append((path, value, set()))
        else:
            self._open_object(path, value)

    def _open_function(self, path: str, function: types.FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self._hold(_Slots("", {name: (types.CellType.cell_contents, c) for name, c in cells}))
        if _may_have_state(function.__globals__.get("__name__")):
            self._named |= (names := set(_names(function.__code__)))
            self._hold(_Holder("", function.__globals__, names))
        self._stack += [(path, default) for default in function.__defaults__ or ()]
        self._stack += [(path, default) for default in (function.__kwdefaults__ or {}).values()]

    def _open_object(self, path: str, value: Any) -> None:
        kind = type(value)
        self._stack.append((path, kind))
        if isinstance(value, (dict, list, tuple, collections.deque)) and len(value) <= LONGEST:
            self._hold(_Holder(path, value))
        if type(getattr(value, "__dict__", None)) is dict:
            self._hold(_Holder(path, value.__dict__))
        elif isinstance(value, Iterator):
            self._iterators.append((path, value, _parts(value)))
        if hasattr(kind, "__slots__"):
            members = (item for base in kind.__mro__ for item in vars(base).items())
            slots = {n: (d, value) for n, d in members if isinstance(d, types.MemberDescriptorType)}
            self._hold(_Slots(path, slots))

    def undo(self) -> list[Change]:
        changes = [change for holder in self._holders for change in holder.undo()]
        for path, handle, node in self._arrays:
            if calls.node_of(handle) is not node:
                changes.append((path, [node], [calls.node_of(handle)]))
                calls.assign(handle, calls.array_of(node))
        return changes

    def advanced(self) -> list[str]:
        """The paths of the iterators over arrays that have moved, which cannot be undone."""
        return [path for path, *state in self._iterators if _has_advanced(*state)]


def call_without_changes(name: str, trace: Trace, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, whose changes to other arrays are undone.

    That is silent only where it has stored its arguments or results, as `model.update(carry)` does.
    """
    snapshot, given = (
        _Snapshot({"": function, ".modules": modules_in(args)}),
        set(calls.nodes_of(arrays_in(args))),
    )
    try:
        result = function(*args)
        # Fresh containers and handles, since it may return the very ones that are put back.
        result = with_new_handles(result)
    finally:
        changes = snapshot.undo()
    outputs = calls.nodes_of(arrays_in(result))
    steps = walk(outputs, functools.partial(is_new, trace))[0] if changes else []
    read = set(outputs).union(*(step.operands for step in steps)) - given
    paths = snapshot.advanced()
    for path, before, after in changes:
        gone, come = set(before) - set(after), set(after) - set(before)
        if not read.isdisjoint(gone) or not come <= given.union(outputs):
            paths.append(path)
    if paths:
        raise ValueError(
            f"[{name}] The function changes {paths[0][1:]}, but its Python runs only once. Pass "
            "that state in and return it, or put a layer such as BatchNorm in eval mode."
        )
    return result
