"""The public forms of differentiation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.base.trees import with_leaves
from nuvec.core.node import Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.transforms.arguments import Arguments
from nuvec.transforms.forward import push_forward
from nuvec.transforms.reverse import pull_back


def _arrays(values: Any, operation: str, what: str) -> list[array]:
    found = list(values) if isinstance(values, (list, tuple)) else [values]
    for value in found:
        if not isinstance(value, array):
            raise ValueError(
                f"[{operation}] {what} must be arrays, but one is a {type(value).__name__}."
            )
    return found


def _match(given: list[array], expected: list[array], what: str, partner: str) -> None:
    if len(given) != len(expected):
        raise ValueError(f"{what}s: got {len(given)}, for {len(expected)} {partner}s.")
    for i, (a, b) in enumerate(zip(given, expected, strict=True)):
        if a.shape != b.shape:
            raise ValueError(f"{what} {i} has shape {a.shape}, but its {partner} {b.shape}.")


def jvp(
    fun: Callable[..., Any], primals: Sequence[array], tangents: Sequence[array]
) -> tuple[list[array], list[array]]:
    """The outputs of `fun(*primals)`, and the product of its Jacobian with the tangents."""
    primals, tangents = (
        _arrays(primals, "jvp", "The primals"),
        _arrays(tangents, "jvp", "The tangents"),
    )
    _match(tangents, primals, "[jvp] Tangent", "primal")
    with Trace() as trace:
        tracers = [calls.tracer(trace, a) for a in primals]
        known = {
            calls.node_of(a): t.astype(a.dtype) for a, t in zip(tracers, tangents, strict=True)
        }
        outputs = _arrays(fun(*tracers), "jvp", "The function's results")
        found = push_forward(trace, known, outputs)
    return outputs, [
        m.zeros_like(out) if t is None else array(t) for out, t in zip(outputs, found, strict=True)
    ]


def vjp(
    fun: Callable[..., Any], primals: Sequence[array], cotangents: Sequence[array]
) -> tuple[list[array], list[array]]:
    """The outputs of `fun(*primals)`, and the product of the cotangents with its Jacobian."""
    cotangents = _arrays(cotangents, "vjp", "The cotangents")
    with Trace() as trace:
        tracers = [calls.tracer(trace, a) for a in _arrays(primals, "vjp", "The primals")]
        arguments = [calls.node_of(a) for a in tracers]
        outputs = _arrays(fun(*tracers), "vjp", "The function's results")
        _match(cotangents, outputs, "[vjp] Cotangent", "output")
        return outputs, pull_back(trace, arguments, outputs, cotangents)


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
