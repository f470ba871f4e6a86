"""Trees: values nested in lists, tuples, dicts and dataclasses.

A dataclass's children are its fields, except those with `metadata={"static": True}`. One that
holds a module is a leaf.
"""

from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

from nuvec.base.branches import by_key, children_of, fields_of, is_record, rebuild
from nuvec.base.walk import mapped

IsLeaf = Callable[[Any], bool] | None


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `fn` to each leaf of `tree` and the matching parts of `rest`, keeping the structure.

    The trees in `rest` may hold more than `tree` does. `is_leaf` marks containers as leaves.

    >>> utils.tree_map(lambda a, b: a + b, {"w": [1, 2]}, {"w": [10, 20]})
    {'w': [11, 22]}
    """
    return mapped(fn, tree, rest, is_leaf)


def tree_flatten(
    tree: Any,
    prefix: str = "",
    is_leaf: IsLeaf = None,
    destination: list[tuple[str, Any]] | dict[str, Any] | None = None,
) -> Any:
    """The leaves as `(dotted.path, leaf)` pairs, added to `destination` (a new list by default).

    `prefix` starts each path; its first character stands for the separator and is dropped.

    >>> utils.tree_flatten({"layers": [{"w": 1}, {"w": 2}]})
    [('layers.0.w', 1), ('layers.1.w', 2)]
    """
    found = [] if destination is None else destination
    if not isinstance(found, (list, dict)):
        raise ValueError(
            f"[tree_flatten] destination is a {type(found).__name__}, no list or dict."
        )
    if (children := children_of(tree)) is not None and not (is_leaf and is_leaf(tree)):
        for key, child in children.items():
            tree_flatten(child, f"{prefix}.{key}", is_leaf, found)
    elif isinstance(found, dict):
        found[prefix[1:]] = tree
    else:
        found.append((prefix[1:], tree))
    return found


def tree_unflatten(tree: list[tuple[str, Any]] | dict[str, Any]) -> Any:
    """The tree whose flat form is `tree`. Keys that are all numbers become list positions.

    >>> utils.tree_unflatten({"layers.0.w": 1, "layers.1.w": 2})
    {'layers': [{'w': 1}, {'w': 2}]}
    """
    pairs = list(tree.items() if isinstance(tree, dict) else tree)
    if len(pairs) == 1 and pairs[0][0] == "":
        return pairs[0][1]
    groups: dict[str, list[tuple[str, Any]]] = {}
    for path, leaf in pairs:
        head, _, tail = path.partition(".")
        groups.setdefault(head, []).append((tail, leaf))
    children = {head: tree_unflatten(group) for head, group in groups.items()}
    if children and all(head.isdecimal() and str(int(head)) == head for head in children):
        return [children.get(str(i), {}) for i in range(max(map(int, children)) + 1)]
    return children


def leaves(tree: Any) -> list[Any]:
    """The leaves of `tree`, in the order in which `tree_map` visits them."""
    found: list[Any] = []
    mapped(found.append, tree, (), None, False)
    return found


def with_leaves(tree: Any, values: Iterable[Any]) -> Any:
    """The structure of `tree`, holding `values` as its leaves."""
    source = iter(values)
    return tree_map(lambda _: next(source), tree)


def tree_map_with_path(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, path: Any = None
) -> Any:
    """`tree_map`, where `fn` first gets each leaf's dotted path, which starts with `path`.

    >>> utils.tree_map_with_path(lambda path, leaf: f"{path}={leaf}", {"w": [1, 2]})
    {'w': ['w.0=1', 'w.1=2']}
    """
    if (children := children_of(tree)) is None or (is_leaf and is_leaf(tree)):
        return fn(path, tree, *rest)
    parts = [
        tree_map_with_path(
            fn,
            child,
            *[by_key(r)[key] for r in rest],
            is_leaf=is_leaf,
            path=f"{path}.{key}" if path else str(key),
        )
        for key, child in children.items()
    ]
    return rebuild(tree, parts)


def tree_reduce(
    fn: Callable[[Any, Any], Any], tree: Any, initializer: Any = None, is_leaf: IsLeaf = None
) -> Any:
    """Fold `fn(so_far, leaf)` over the leaves, from `initializer` or else the first of them.

    >>> utils.tree_reduce(lambda count, a: count + a.size, nn.Linear(3, 2).parameters(), 0)
    8
    """
    for _, leaf in tree_flatten(tree, is_leaf=is_leaf):
        initializer = leaf if initializer is None else fn(initializer, leaf)
    return initializer


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """A tree with the leaves of both. Where both have one, `merge_fn` decides.

    >>> utils.tree_merge({"a": 1, "b": 2}, {"b": 5, "c": 3}, merge_fn=max)
    {'a': 1, 'b': 5, 'c': 3}
    """
    for mine, other in ((tree_a, tree_b), (tree_b, tree_a)):
        if other is None or (isinstance(other, (dict, list, tuple)) and not other):
            return mine
    if isinstance(tree_a, dict) and isinstance(tree_b, dict):
        return {k: tree_merge(tree_a.get(k), tree_b.get(k), merge_fn) for k in {**tree_a, **tree_b}}
    if isinstance(tree_a, (list, tuple)) and isinstance(tree_b, (list, tuple)):
        return rebuild(tree_a, [tree_merge(a, b, merge_fn) for a, b in zip_longest(tree_a, tree_b)])
    if is_record(tree_a) and type(tree_a) is type(tree_b):
        return rebuild(tree_a, tree_merge(fields_of(tree_a), fields_of(tree_b), merge_fn).values())
    if merge_fn is None:
        raise ValueError(
            "[tree_merge] Both trees have a leaf in one place, and there is no merge_fn."
        )
    return merge_fn(tree_a, tree_b)
