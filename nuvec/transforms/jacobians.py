"""Whole Jacobians: the function runs once, and a derivative is mapped over a basis."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.node import Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.transforms.autodiff import arrays_of, tangents_of, with_arrays
from nuvec.transforms.reverse import pull_back
from nuvec.transforms.vmap import over_batch

Argnums = int | Sequence[int]
Blocks = list[list[array]]  # by output and input, each with the axes of both


def _over_basis(
    linear: Callable[[list[array]], list[array]], likes: list[array]
) -> list[list[array]]:
    """By array of `likes` and result: the images of that array's unit vectors, along its axes."""
    starts = [*itertools.accumulate((a.size for a in likes), initial=0)]
    count, spans = starts[-1], list(zip(likes, starts, strict=False))
    basis = [m.eye(count, a.size, -at, a.dtype).reshape(count, *a.shape) for a, at in spans]
    images = over_batch(linear, basis, [True] * len(basis), count)
    return [[y[at : at + a.size].reshape(a.shape + y.shape[1:]) for y in images] for a, at in spans]


def _forward(trace: Trace, inputs: list[array], outputs: list[array]) -> Blocks:
    def linear(tangents: list[array]) -> list[array]:
        return tangents_of(trace, dict(zip(calls.nodes_of(inputs), tangents, strict=True)), outputs)

    images = _over_basis(linear, inputs)
    return [
        [
            row[i].transpose([*range(x.ndim, x.ndim + y.ndim), *range(x.ndim)])
            for x, row in zip(inputs, images, strict=True)
        ]
        for i, y in enumerate(outputs)
    ]


def _reverse(trace: Trace, inputs: list[array], outputs: list[array]) -> Blocks:
    return _over_basis(
        functools.partial(pull_back, trace, calls.nodes_of(inputs), outputs), outputs
    )


def _real(tree: Any, name: str, what: str) -> list[array]:
    found = arrays_of(tree, name, what)
    for a in found:
        if a.dtype.kind != "f":
            raise ValueError(f"[{name}] {what} must be real floats, but one is {a.dtype.name}.")
    return found


def _jacobian(
    name: str, mode: Callable[..., Blocks], fun: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        if len(set(numbers) & set(range(len(args)))) != len(numbers):
            raise ValueError(
                f"[{name}] argnums={argnums} must name distinct positions among the call's "
                f"{len(args)} arguments."
            )
        chosen = tuple(args[i] for i in numbers)
        with Trace() as trace:
            inputs = [calls.tracer(trace, a) for a in _real(chosen, name, "The arguments")]
            traced = dict(zip(numbers, with_arrays(chosen, map(array, inputs)), strict=True))
            result = fun(*[traced.get(i, a) for i, a in enumerate(args)], **kwargs)
            if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise ValueError(f"[{name}] With has_aux the function must return a pair.")
            result, aux = result if has_aux else (result, None)
            blocks = mode(trace, inputs, _real(result, name, "The function's results"))
        by = chosen[0] if isinstance(argnums, int) else chosen
        found = with_arrays(result, (with_arrays(by, row) for row in blocks))
        return (found, aux) if has_aux else found

    return jacobian


def jacfwd(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun` by forward mode, which suits few inputs.

    For a result `y` and an argument `x` it has the shape `y.shape + x.shape`. Both may be trees of
    real floats: each leaf of the result then holds a tree like the argument, or a tuple of them for
    several `argnums`. With `has_aux`, `fun` returns a pair, whose second part is passed through.

    >>> mx.jacfwd(lambda t: mx.stack([t, t**2, t**3]))(mx.array(2.0)).tolist()
    [1.0, 4.0, 12.0]
    """
    return _jacobian("jacfwd", _forward, fun, argnums, has_aux)


def jacrev(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `jacfwd`, but by reverse mode, which suits few outputs.

    >>> mx.jacrev(lambda x: x * x[0])(mx.array([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return _jacobian("jacrev", _reverse, fun, argnums, has_aux)


def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fun`: `jacfwd` of `jacrev`.

    For a result `y` and an argument `x` they have the shape `y.shape + x.shape + x.shape`.

    >>> mx.hessian(lambda x: x[0] ** 2 * x[1])(mx.array([2.0, 3.0])).tolist()
    [[6.0, 4.0], [4.0, 0.0]]
    """
    first = _jacobian("hessian", _reverse, fun, argnums, has_aux)
    return _jacobian("hessian", _forward, first, argnums, has_aux)
