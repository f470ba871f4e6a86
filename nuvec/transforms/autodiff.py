"""The public forms of differentiation."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.base.branches import fields_of, is_record
from nuvec.base.trees import leaves, with_leaves
from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in, filled, skeleton
from nuvec.transforms.arguments import Arguments
from nuvec.transforms.forward import push_forward
from nuvec.transforms.reverse import pull_back


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, (list, tuple)) else [values]


def arrays_of(tree: Any, operation: str, what: str) -> list[array]:
    """The leaves that are not None, which must be arrays."""
    found = leaves(tree)
    others = [leaf for leaf in found if not isinstance(leaf, array)]
    for value in others:
        if value is not None:
            raise ValueError(
                f"[{operation}] {what} must be arrays, but one is a {type(value).__name__}."
            )
    return [leaf for leaf in found if leaf is not None] if others else found


def with_arrays(tree: Any, arrays: Iterable[Any]) -> Any:
    return filled(skeleton(tree), iter(arrays))


def _matched(given: Any, expected: Any, what: str, partner: str, path: str = "") -> list[Any]:
    """For each array of the tree `expected`, the one in its place in `given`, or None for zero."""
    if given is None:
        return [None] * len(arrays_in(expected))
    if is_record(expected) and type(given) is type(expected):
        given, expected = fields_of(given), fields_of(expected)
    keys: Any = None
    if isinstance(expected, dict) and isinstance(given, dict) and given.keys() == expected.keys():
        keys = expected
    elif isinstance(expected, (list, tuple)) and isinstance(given, (list, tuple)):
        if len(given) != len(expected):
            raise ValueError(f"{what}s{path}: got {len(given)}, for {len(expected)} {partner}s.")
        keys = range(len(expected))
    elif isinstance(given, array) and isinstance(expected, array) and given.shape == expected.shape:
        return [given]
    if keys is None:
        ours, theirs = map(_described, (given, expected))
        raise ValueError(f"{what}{path} has {ours}, but its {partner} {theirs}.")
    return [
        a
        for key in keys
        for a in _matched(
            given[key], expected[key], what, partner, f"{path}{'.' if path else ' '}{key}"
        )
    ]


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return f"the keys {[*value]}"
    return f"shape {value.shape}" if isinstance(value, array) else f"type {type(value).__name__}"


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The list of the outputs of `fun(*primals)`, and its Jacobian's product with the tangents.

    Each primal and output is an array or a tree of arrays and None. A tangent has the structure of
    its primal, with None for zero.

    >>> (y,), (slope,) = mx.jvp(lambda x: x**3, [mx.array(2.0)], [mx.array(1.0)])
    >>> y.item(), slope.item()
    (8.0, 12.0)
    """
    primals = _listed(primals)
    inputs = arrays_of(primals, "jvp", "The primals")
    given = _matched(_listed(tangents), primals, "[jvp] Tangent", "primal")
    with Trace() as trace:
        tracers = [calls.tracer(trace, a) for a in inputs]
        pairs = zip(tracers, given, strict=True)
        known = {calls.node_of(a): t.astype(a.dtype) for a, t in pairs if t is not None}
        results = _listed(fun(*with_arrays(primals, tracers)))
        outputs = arrays_of(results, "jvp", "The function's results")
        return results, with_arrays(results, tangents_of(trace, known, outputs))


def tangents_of(trace: Trace, known: dict[Node, array], outputs: list[array]) -> list[array]:
    found = zip(outputs, push_forward(trace, known, outputs), strict=True)
    return [m.zeros_like(out) if t is None else array(t) for out, t in found]


def vjp(
    fun: Callable[..., Any], primals: Sequence[Any], cotangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The list of the outputs of `fun(*primals)`, and the cotangents' product with its Jacobian.

    Each primal and output is an array or a tree of arrays and None. A cotangent has the structure
    of its output, with None for zero.

    >>> x, cotangent = mx.array([1.0, 2.0]), mx.array([1.0, 10.0])
    >>> (y,), (gradient,) = mx.vjp(mx.square, [x], [cotangent])
    >>> y.tolist(), gradient.tolist()
    ([1.0, 4.0], [2.0, 40.0])
    """
    primals = _listed(primals)
    with Trace() as trace:
        tracers = [calls.tracer(trace, a) for a in arrays_of(primals, "vjp", "The primals")]
        arguments = calls.nodes_of(tracers)
        results = _listed(fun(*with_arrays(primals, tracers)))
        outputs = arrays_of(results, "vjp", "The function's results")
        given = _matched(_listed(cotangents), results, "[vjp] Cotangent", "output")
        return results, with_arrays(primals, pull_back(trace, arguments, outputs, given))


def _chosen(
    argnums: int | Sequence[int] | None, argnames: str | Sequence[str]
) -> tuple[list[int], list[str]]:
    names = [argnames] if isinstance(argnames, str) else list(argnames)
    if argnums is None:
        argnums = [] if names else [0]
    numbers = sorted([argnums] if isinstance(argnums, int) else argnums)
    if not (numbers or names) or min(numbers, default=0) < 0 or len(set(numbers)) != len(numbers):
        raise ValueError(
            f"[grad] argnums={argnums} must name distinct positions from 0, or argnames some "
            "keyword."
        )
    return numbers, names


def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] | None = None,
    argnames: str | Sequence[str] = (),
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives both `fun`'s result and its gradient.

    `fun` returns a 0-d array, or a tuple that starts with one. The gradient is taken by the first
    argument, or by those at `argnums`, each an array, a tree of arrays or a module. With `argnames`
    it is a pair: that by the positional arguments, and a dict for those keywords.

    >>> both = mx.value_and_grad(lambda p, x: (p["w"] * x, "anything else"))
    >>> (value, rest), gradient = both({"w": mx.array(2.0)}, mx.array(3.0))
    >>> value.item(), rest, gradient
    (6.0, 'anything else', {'w': array(3, dtype=float32)})
    """
    numbers, names = _chosen(argnums, argnames)

    @functools.wraps(fun, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        missing = [i for i in numbers if i >= len(args)] + [n for n in names if n not in kwargs]
        if missing:
            raise ValueError(f"[grad] The call has no argument {missing[0]!r} to differentiate by.")
        with Trace() as trace:
            arguments, given = Arguments(trace), dict[Any, Any](enumerate(args)) | kwargs
            tree: tuple[dict[Any, Any], ...] = {}, {}
            keys: list[int | str] = [*numbers, *names]
            for key in keys:
                given[key], tree[isinstance(key, str)][key] = arguments.enter(key, given[key])
            result = fun(*[given[i] for i in range(len(args))], **{k: given[k] for k in kwargs})
            arguments.leave()
            loss = result[0] if isinstance(result, (tuple, list)) and result else result
            if not isinstance(loss, array) or loss.ndim:
                found = (
                    f"shape {loss.shape}" if isinstance(loss, array) else f"a {type(loss).__name__}"
                )
                raise ValueError(f"[grad] The function must return a 0-d array first, not {found}.")
            found_gradients = pull_back(trace, arguments.nodes, [loss], [array(1, loss.dtype)])
        positional, named = with_leaves(tree, found_gradients)
        by_position = (
            positional[numbers[0]] if len(numbers) == 1 else tuple(positional.values()) or None
        )
        return result, (by_position, named) if names else by_position

    return both


def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] | None = None,
    argnames: str | Sequence[str] = (),
) -> Callable[..., Any]:
    """A function that gives the gradient of `fun`, whose result is a 0-d array.

    The arguments are chosen as in `value_and_grad`.

    >>> mx.grad(lambda a, b: a * b**2, argnums=(0, 1))(mx.array(2.0), mx.array(3.0))
    (array(9, dtype=float32), array(12, dtype=float32))
    >>> mx.grad(mx.grad(lambda x: x**3))(mx.array(2.0)).item()
    12.0
    """
    both = value_and_grad(fun, argnums, argnames)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = both(*args, **kwargs)
        if not isinstance(result, array):
            raise ValueError(
                f"[grad] The function returns a {type(result).__name__}; for more than one result "
                "use value_and_grad."
            )
        return gradients

    return gradient
