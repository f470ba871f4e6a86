"""Trees that must agree: a carry before and after a step, or the results of two branches."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from nuvec.base.branches import children_of, fields_of, has_attributes, is_record
from nuvec.base.trees import leaves, tree_flatten, tree_map
from nuvec.frontend.array import array

_NUMBERS = (bool, int, float, complex)
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def _is_value(leaf: Any) -> bool:
    """Any other leaf, such as None or a text, is a part of the structure."""
    return isinstance(leaf, (array, *_NUMBERS, np.ndarray, np.generic))


def _is_module(part: Any) -> bool:
    """Or a dataclass that holds one."""
    if isinstance(part, dict):
        return has_attributes(part)
    return dataclasses.is_dataclass(type(part)) and not is_record(part)


def modules_in(tree: Any) -> list[Any]:
    return [leaf for _, leaf in tree_flatten(tree, is_leaf=_is_module) if _is_module(leaf)]


def with_new_handles(tree: Any) -> Any:
    """A copy that can be changed in place. Modules stay themselves."""
    return tree_map(lambda a: array(a) if isinstance(a, array) else a, tree, is_leaf=_is_module)


def values_of(tree: Any) -> list[Any]:
    for module in modules_in(tree):
        raise ValueError(
            f"A loop or a branch cannot carry a {type(module).__name__}, which is or holds a "
            "module. Carry `parameters()`, and call `update` with them."
        )
    return [leaf for leaf in leaves(tree) if _is_value(leaf)]


def arrays_of(tree: Any) -> list[array]:
    return [array(leaf) for leaf in values_of(tree)]


def with_values(tree: Any, values: Iterable[Any]) -> Any:
    source = iter(values)
    return tree_map(lambda leaf: next(source) if _is_value(leaf) else leaf, tree)


def _structure(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {sorted(tree, key=repr)}"
    if isinstance(tree, (list, tuple)):
        return f"a {type(tree).__name__} of {len(tree)}"
    if is_record(tree):
        return f"a {type(tree).__name__} {fields_of(tree, static=True) or ''}".strip()
    return "an array" if _is_value(tree) else repr(tree)


def _converted(value: Any, other: Any) -> array:
    """A Python number takes the dtype of its partner, if that can hold its kind."""
    own, partner = array(value), array(other)
    if type(value) in _NUMBERS and 0 < _RANKS[own.dtype.kind] <= _RANKS[partner.dtype.kind]:
        return array(value, partner.dtype)
    return own


def matched(first: Any, second: Any, sentence: str, path: str = "") -> list[tuple[array, array]]:
    """The pairs of arrays in the same places, in the order of `first`.

    `sentence` is for an error, with fields for the path and for what each has there.
    """
    ours, theirs, where = _structure(first), _structure(second), f" at {path}" * bool(path)
    if ours == theirs and _is_value(first):
        pair = _converted(first, second), _converted(second, first)
        ours, theirs = (f"{a.dtype.name} {a.shape}" for a in pair)
        if ours == theirs:
            return [pair]
    if ours != theirs:
        raise ValueError(sentence.format(where, ours, theirs))
    others = children_of(second) or {}
    return [
        pair
        for key, child in (children_of(first) or {}).items()
        for pair in matched(child, others[key], sentence, f"{path}{'.' * bool(path)}{key}")
    ]
