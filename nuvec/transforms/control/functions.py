"""`scan`, `while_loop` and `cond`, over trees."""

import operator
from collections.abc import Callable
from typing import Any

from nuvec.base.trees import tree_flatten
from nuvec.core.dtype import bool_
from nuvec.core.node import Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.transforms.control.branches import branch
from nuvec.transforms.control.loops import building
from nuvec.transforms.control.matching import (
    arrays_of,
    matched,
    values_of,
    with_new_handles,
    with_values,
)
from nuvec.transforms.control.state import call_without_changes
from nuvec.transforms.tape import Flat


class _Carry:
    def __init__(self, name: str, init: Any) -> None:
        self._init, self.firsts = init, arrays_of(init)
        self._sentence = f"[{name}] The carry{{}} starts as {{}}, but a step makes it {{}}."

    def tree(self, arrays: Flat) -> Any:
        return with_values(self._init, map(array, arrays))

    def after(self, result: Any) -> Flat | None:
        """Its arrays after a step. None if a Python number in `init` has to take another dtype."""
        pairs = matched(self._init, result, self._sentence)
        firsts = [a for a, _ in pairs]
        changed = [a.dtype for a in firsts] != [a.dtype for a in self.firsts]
        if changed:
            both = zip(values_of(self._init), self.firsts, firsts, strict=True)
            kept = (given if old.dtype is new.dtype else new for given, old, new in both)
            self._init, self.firsts = with_values(self._init, kept), firsts
        return None if changed else [a for _, a in pairs]


def _length(xs: Any, length: int | None) -> int:
    found = {} if length is None else {operator.index(length): "length"}
    for path, leaf in tree_flatten(xs, ".xs"):
        if leaf is not None:
            if not getattr(leaf, "ndim", 0):
                what = "0-d" if isinstance(leaf, array) else f"a {type(leaf).__name__}"
                raise ValueError(f"[scan] {path} is {what}, not an array with an axis to scan.")
            found.setdefault(len(leaf), path)
    if len(found) != 1 or not 0 <= min(found) < 2**62:
        listed = ", ".join(f"{n} in {path}" for n, path in found.items())
        raise ValueError(f"[scan] Needs one length from 0 to 2^62, but found {listed or 'none'}.")
    return min(found)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`.

    `f` is traced once, so the graph does not grow with the length. Arrays that it captures get
    their gradients. With `checkpoint(f)`, a gradient keeps only the carries.

    Args:
        f: One step. It must keep the carry's structure, shapes and dtypes.
        init: The first carry, a tree of arrays and numbers.
        xs: A tree of arrays of one length, or None.
        length: The number of steps, where `xs` does not tell it.
        reverse: Whether to go from the last `x` to the first. Each `y` has the place of its `x`.

    Returns:
        The last carry, and the tree of the `y`, each stacked along a new first axis.

    Example:
        >>> total, sums = mx.scan(lambda c, x: (c + x, c + x), 0, mx.array([1, 2, 3]))
        >>> sums.tolist()
        [1, 3, 6]
    """
    carry, count, wholes, after = _Carry("scan", init), _length(xs, length), arrays_of(xs), None
    while after is None:
        with building() as loop:
            given = carry.tree([loop.carry(a) for a in carry.firsts])
            x = with_values(xs, map(loop.slice, wholes))
            result = call_without_changes("scan", loop.trace, f, given, x)
            if not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise ValueError(
                    "[scan] The function must return a pair: the carry, and y or None."
                )
            if (after := carry.after(result[0])) is not None:
                loop.record(after, arrays_of(result[1]), count, bool(reverse))
    last, stacks = loop.outputs()
    return carry.tree(last), with_values(result[1], stacks)


def _truth(value: Any, name: str) -> array:
    found = calls.as_array(value, name)
    if found.size != 1:
        raise ValueError(f"[{name}] The predicate must be one value, not of shape {found.shape}.")
    return found.reshape(()).astype(bool_)


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Run `carry = body(carry)` as long as `cond(carry)` is true, and return the last carry.

    The functions are traced, not run at each step. Forward mode passes through the loop, and
    reverse mode needs `scan`. Under `vmap` each example takes its own number of steps.

    Args:
        cond: Gives one boolean.
        body: One step. It must keep the carry's structure, shapes and dtypes.
        init: The first carry, a tree of arrays and numbers.

    Example:
        >>> mx.while_loop(lambda n: n < 100, lambda n: 2 * n, 1).item()
        128
    """
    carry, after = _Carry("while_loop", init), None
    while after is None:
        with building() as loop:
            loop.carry(first := array(True))
            given = carry.tree([loop.carry(a) for a in carry.firsts])
            after = carry.after(call_without_changes("while_loop", loop.trace, body, given))
            if after is not None:
                goes_on = call_without_changes("while_loop", loop.trace, cond, carry.tree(after))
                loop.record([_truth(goes_on, "while_loop"), *after], [], None)
    calls.assign(first, _truth(cond(carry.tree(carry.firsts)), "while_loop"))
    return carry.tree(loop.outputs()[0][1:])


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` if the predicate holds, and otherwise `if_false(*operands)`.

    Both functions are traced, and one is computed. Unlike with `where`, the other puts no NaN into
    a gradient and raises no error. That also holds for each example under `vmap`.

    Args:
        predicate: One value, which may be computed in the graph.
        if_true: A function whose result is a tree of arrays and numbers.
        if_false: One whose result has the same structure, shapes and dtypes.
        *operands: Trees of arrays and constants. The functions may also capture arrays.

    Example:
        >>> root = lambda x: mx.cond(x > 0, mx.sqrt, mx.zeros_like, x)
        >>> mx.grad(root)(mx.array(-1.0)).item()
        0.0
    """
    truth, trees = _truth(predicate, "cond"), []

    def side(trace: Trace, taken: bool, tokens: Flat) -> Flat:
        given = with_new_handles(operands)
        trees.append(call_without_changes("cond", trace, if_true if taken else if_false, *given))
        return []

    def agree(*_: Flat) -> tuple[Flat, Flat]:
        values_of(trees)  # which refuses modules
        sentence = "[cond] The result{} is {} if true, but {} if false."
        pairs = matched(trees[0], trees[1], sentence)
        return [a for a, _ in pairs], [b for _, b in pairs]

    found = branch(truth, side, agree=agree)
    return with_values(trees[0], found)
