"""The branches of trees: lists, tuples, dicts and dataclasses."""

import copy
import dataclasses
import types
from collections.abc import Iterable
from typing import Any

_CONTAINERS = (dict, list, tuple)
_CODE = (type, types.ModuleType, types.FunctionType)


def is_record(value: Any) -> bool:
    """Whether it is a dataclass that is a tree. A copy would turn a module in it into a dict."""
    return (
        hasattr(type(value), "__dataclass_fields__")
        and not isinstance(value, _CONTAINERS)
        and not _holds_module(fields_of(value))
    )


def _holds_module(value: Any) -> bool:
    if isinstance(value, dict):
        return has_attributes(value) or any(map(_holds_module, value.values()))
    if hasattr(type(value), "__dataclass_fields__"):
        return _holds_module(fields_of(value))
    return isinstance(value, (list, tuple)) and any(map(_holds_module, value))


def fields_of(record: Any, static: bool = False) -> dict[str, Any]:
    return {
        field.name: getattr(record, field.name)
        for field in dataclasses.fields(record)
        if bool(field.metadata.get("static")) == static and hasattr(record, field.name)
    }


def children_of(tree: Any) -> dict[Any, Any] | None:
    """By key, position or name. None for a leaf."""
    if isinstance(tree, _CONTAINERS):
        return tree if isinstance(tree, dict) else dict(enumerate(tree))
    return fields_of(tree) if is_record(tree) else None


def by_key(tree: Any) -> Any:
    return fields_of(tree) if is_record(tree) else tree


def rebuild(like: Any, children: Iterable[Any]) -> Any:
    """A container like that one. A dataclass is copied, so its `__init__` sees no tracer."""
    if isinstance(like, dict):
        return dict(zip(like, children, strict=True))
    if not isinstance(like, _CONTAINERS):
        made = copy.copy(like)
        for name, child in zip(fields_of(like), children, strict=True):
            object.__setattr__(made, name, child)
        return made
    return type(like)(*children) if hasattr(like, "_fields") else type(like)(children)


def has_attributes(value: Any) -> bool:
    """Whether a value is an object whose attributes may change, such as a module or settings.

    A class with a hash of its own says that it is a constant, unless it is a dataclass.
    """
    if isinstance(value, (list, tuple, *_CODE)):
        return False
    if isinstance(value, dict):
        return bool(getattr(value, "__dict__", None))
    mutable = type(value).__hash__ in (None, object.__hash__) or dataclasses.is_dataclass(value)
    return mutable and (hasattr(value, "__dict__") or bool(getattr(value, "__slots__", None)))
