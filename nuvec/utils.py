"""Functions over trees: values nested in lists, tuples, dicts and dataclasses."""

from nuvec.base.trees import (
    tree_flatten,
    tree_map,
    tree_map_with_path,
    tree_merge,
    tree_reduce,
    tree_unflatten,
)

__all__ = [
    "tree_flatten", "tree_map", "tree_map_with_path", "tree_merge", "tree_reduce", "tree_unflatten",
]  # fmt: skip
