"""A scan in logarithmic depth, by combining neighbours."""

from collections.abc import Callable
from typing import Any

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.ops.common import one_axis
from nuvec.transforms.control.matching import arrays_of, matched, with_values

Arrays = list[array]
_MISFIT = "[associative_scan] An operand{} is {}, but the function makes it {}."


def associative_scan(
    f: Callable[[Any, Any], Any], xs: Any, axis: int = 0, reverse: bool = False
) -> Any:
    """The running combinations `x0, f(x0, x1), f(f(x0, x1), x2), ...` along an axis, in parallel.

    For `n` elements that takes about `2 * log2(n)` calls of `f`, and `2 * n` combinations.

    Args:
        f: An associative function of two trees like `xs`, which works element by element along
            the axis. Its first operand is the earlier one.
        xs: A tree of arrays that have one length along the axis.
        axis: The axis to scan.
        reverse: Whether to start from the last element, which then counts as the earliest.

    Example:
        >>> mx.associative_scan(mx.maximum, mx.array([2, 1, 3, 0])).tolist()
        [2, 2, 3, 3]
    """
    given = arrays_of(xs)
    axes = [one_axis(axis, a.ndim, "associative_scan") for a in given]
    lengths = {a.shape[at] for a, at in zip(given, axes, strict=True)}
    if len(lengths) != 1:
        raise ValueError(f"[associative_scan] Needs one length, but found {sorted(lengths)}.")

    def cut(arrays: Arrays, *bounds: int | None) -> Arrays:
        return [
            a[(*[slice(None)] * at, slice(*bounds))] for a, at in zip(arrays, axes, strict=True)
        ]

    def joined(*parts: Arrays) -> Arrays:
        return [m.concatenate(pieces, at) for *pieces, at in zip(*parts, axes, strict=True)]

    def combined(left: Arrays, right: Arrays) -> Arrays:
        like, result = with_values(xs, left), f(with_values(xs, left), with_values(xs, right))
        return [a for _, a in matched(like, result, _MISFIT)]

    def scanned(arrays: Arrays, n: int) -> Arrays:
        if n < 2:
            return arrays
        half = n // 2
        odd = scanned(combined(cut(arrays, 0, n - 1, 2), cut(arrays, 1, n, 2)), half)
        even = cut(arrays, 1)
        if n > 2:
            even = joined(even, combined(cut(odd, (n - 1) // 2), cut(arrays, 2, n, 2)))
        pairs = zip(cut(even, half), odd, axes, strict=True)
        woven = [m.flatten(m.stack([a, b], at + 1), at, at + 1) for a, b, at in pairs]
        return joined(woven, cut(even, half, None)) if n % 2 else woven

    if reverse:
        return with_values(xs, cut(scanned(cut(given, None, None, -1), *lengths), None, None, -1))
    return with_values(xs, scanned(given, *lengths))
