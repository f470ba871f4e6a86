"""The trees that a compiled function reads and writes in place, such as a model's parameters."""

from collections.abc import Iterable, Iterator
from typing import Any

from nuvec.base.trees import rebuild, tree_map
from nuvec.frontend.array import array


class _Slot:
    """Stands in a skeleton where an array was."""


def skeleton(tree: Any) -> Any:
    """A copy of `tree` without its arrays."""
    return tree_map(lambda leaf: _Slot if isinstance(leaf, array) else leaf, tree)


def filled(bones: Any, arrays: Iterator[array]) -> Any:
    """A new tree from a skeleton and its arrays."""
    if bones is _Slot:
        return next(arrays)
    if isinstance(bones, dict):
        return {key: filled(child, arrays) for key, child in bones.items()}
    if isinstance(bones, (list, tuple)):
        return rebuild(bones, [filled(child, arrays) for child in bones])
    return bones


def write(tree: Any, bones: Any, arrays: Iterator[array]) -> Any:
    """Put the arrays where the skeleton has them, in the very dicts and lists of `tree`.

    Returns `tree`, or what must take its place if it cannot be changed.
    """
    if isinstance(bones, dict) and isinstance(tree, dict):
        for key, child in bones.items():
            tree[key] = next(arrays) if child is _Slot else write(tree.get(key), child, arrays)
        return tree
    if (
        isinstance(bones, (list, tuple))
        and isinstance(tree, (list, tuple))
        and len(tree) == len(bones)
    ):
        children: Iterable[Any] = [
            write(old, child, arrays) for old, child in zip(tree, bones, strict=True)
        ]
        if isinstance(tree, tuple):
            return rebuild(tree, children)
        tree[:] = children
        return tree
    if isinstance(bones, list) and isinstance(tree, list):
        tree[:] = filled(bones, arrays)
        return tree
    return filled(bones, arrays)
