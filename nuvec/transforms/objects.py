"""Objects among a compiled function's arguments, such as modules: all that they hold is a key."""

import inspect
from collections.abc import Hashable
from typing import Any

import numpy as np

from nuvec.base.branches import has_attributes
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import is_foreign_array

_OPAQUE = object()  # for what may change unseen


def _slots(value: Any) -> dict[str, Any]:
    members = inspect.getmembers(type(value), inspect.ismemberdescriptor)
    return {name: getattr(value, name) for name, _ in members if hasattr(value, name)}


def _word(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, (float, complex)):
        return repr(value)
    return value if isinstance(value, Hashable) and not is_foreign_array(value) else _OPAQUE


class Contents:
    """The `arrays` that the objects reach, and `words` for all but their values and shapes."""

    def __init__(self, objects: list[Any]) -> None:
        self.arrays: list[array] = []
        self.words: list[Any] = []
        self._saved: list[tuple[Any, Any]] = []
        self._slots: list[tuple[Any, dict[str, Any]]] = []
        seen: dict[int, int] = {}
        stack = list(objects)
        while stack:
            value = stack.pop()
            self.words.append(type(value))
            if isinstance(value, tuple):
                self.words.append(len(value))
                stack += value
            elif not (isinstance(value, (array, dict, list, set)) or has_attributes(value)):
                self.words.append(_word(value))
            elif id(value) in seen:
                self.words.append((seen[id(value)],))
            else:
                seen[id(value)] = len(seen)
                stack += self._open(value)
        self._nodes = list(map(calls.node_of, self.arrays))

    def _open(self, value: Any) -> list[Any]:
        if isinstance(value, array):
            self.arrays.append(value)
            self.words += value.dtype, value.ndim
            return []
        parts: list[Any] = []
        if isinstance(value, dict):
            self._saved.append((value, dict(value)))
            self.words.append(tuple(value))
            parts += value.values()
        elif isinstance(value, (list, set)):
            self._saved.append((value, list(value)))
            self.words.append(len(value) if isinstance(value, list) else frozenset(value))
            parts += value if isinstance(value, list) else ()
        elif type(value).__eq__ is object.__eq__:
            self.words.append(_word(value))
        if hasattr(value, "__slots__"):
            self._slots.append((value, slots := _slots(value)))
            parts += slots.items()
        return [*parts, vars(value)] if hasattr(value, "__dict__") else parts

    def equals(self, other: "Contents") -> bool:
        """Whether nothing can have changed."""
        return (
            self.words == other.words
            and self._nodes == other._nodes
            and not any(word is _OPAQUE for word in self.words)
        )

    def restore(self) -> None:
        """Make the objects again what they were."""
        for container, items in self._saved:
            container.clear()
            if isinstance(container, dict):
                for key, item in items.items():
                    container[key] = item
            else:
                (container.update if isinstance(container, set) else container.extend)(items)
        for value, slots in self._slots:
            for name, item in slots.items():
                object.__setattr__(value, name, item)
        for handle, node in zip(self.arrays, self._nodes, strict=True):
            calls.assign(handle, calls.array_of(node))
