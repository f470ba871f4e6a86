"""Reverse-mode differentiation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec import rules
from nuvec.base.elementwise import OPS
from nuvec.base.trees import leaves, with_leaves
from nuvec.core.node import Node, Trace
from nuvec.core.primitive import Kind
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on


def _fit(g: array, like: Node) -> array:
    """A cotangent summed over the axes along which `like` was broadcast, in the dtype of `like`."""
    dims = like.dims
    if g.shape != dims:
        padded = (1,) * (g.ndim - len(dims)) + dims
        g = m.sum(g, [axis for axis, n in enumerate(g.shape) if n != padded[axis]]).reshape(dims)
    return g.astype(like.dtype)


def _carries(node: Node) -> bool:
    """Whether a derivative can pass through `node`."""
    name = node.primitive.name
    if name in rules.CONSTANT or (name in OPS and not any(OPS[name].derivatives)):
        return False
    # A view to integers counts, so that a derivative that reaches it raises instead of being zero.
    return node.dtype.kind in "fc" or name != "AsType" or node.operands[0].dtype.kind not in "fc"


def _step(node: Node, g: array, wanted: list[bool]) -> Sequence[array | None]:
    """The cotangents of a node's inputs."""
    primitive = node.primitive
    name, out = primitive.name, calls.array_of(node)
    inputs = [calls.array_of(source) for source in node.operands]
    if name == "View":
        raise ValueError(
            f"[grad] Cannot differentiate through a view of {inputs[0].dtype.name} as "
            f"{out.dtype.name}: use stop_gradient."
        )
    if any(a.dtype.kind == "c" for a in (out, *inputs)):
        raise ValueError(f"[grad] Cannot differentiate {name} of complex arrays.")
    if primitive.kind == Kind.ELEMENTWISE:
        pairs = zip(OPS[name].derivatives, wanted, strict=True)
        return [rule(m, g, out, *inputs) if rule and needed else None for rule, needed in pairs]
    if name in rules.VJP:
        return rules.VJP[name](g, out, inputs, *primitive.params)
    with Trace() as trace:
        inputs = [
            calls.tracer(trace, a) if needed else a
            for a, needed in zip(inputs, wanted, strict=True)
        ]
        composed = rules.COMPOSED[name](inputs, *primitive.params)
        chosen = [calls.node_of(a) for a, needed in zip(inputs, wanted, strict=True) if needed]
        found = iter(_pull_back(trace, chosen, [composed], [g]))
    return [next(found) if needed else None for needed in wanted]


def _pull_back(
    trace: Trace, arguments: list[Node], outputs: Sequence[array], cotangents: Sequence[array]
) -> list[array]:
    active = set(arguments)
    tape = []
    for node in calls.traced_nodes(trace, outputs):
        if node not in active and not active.isdisjoint(node.operands) and _carries(node):
            active.add(node)
            tape.append(node)
    totals: dict[Node, array] = {}

    def add(node: Node, g: array) -> None:
        g = _fit(g, node)
        totals[node] = totals[node] + g if node in totals else g

    for output, g in zip(outputs, cotangents, strict=True):
        if calls.node_of(output) in active:
            add(calls.node_of(output), g)
    for node in reversed(tape):
        if node in totals:
            sources = node.operands
            with on(node.stream):
                parts = _step(node, totals.pop(node), [source in active for source in sources])
                for source, part in zip(sources, parts, strict=True):
                    if part is not None and source in active:
                        add(source, part)
    return [
        totals[node] if node in totals else m.zeros(node.dims, node.dtype) for node in arguments
    ]


def _arrays(values: Any, operation: str, what: str) -> list[array]:
    found = list(values) if isinstance(values, (list, tuple)) else [values]
    for value in found:
        if not isinstance(value, array):
            raise ValueError(
                f"[{operation}] {what} must be arrays, but one is a {type(value).__name__}."
            )
    return found


def vjp(
    fun: Callable[..., Any], primals: Sequence[array], cotangents: Sequence[array]
) -> tuple[list[array], list[array]]:
    """The outputs of `fun(*primals)`, and the product of the cotangents with its Jacobian."""
    cotangents = _arrays(cotangents, "vjp", "The cotangents")
    with Trace() as trace:
        tracers = [calls.tracer(trace, a) for a in _arrays(primals, "vjp", "The primals")]
        arguments = [calls.node_of(a) for a in tracers]
        outputs = _arrays(fun(*tracers), "vjp", "The function's results")
        shapes, given = [a.shape for a in outputs], [g.shape for g in cotangents]
        if shapes != given:
            raise ValueError(
                f"[vjp] Cotangents of shapes {given} do not match the outputs, {shapes}."
            )
        return outputs, _pull_back(trace, arguments, outputs, cotangents)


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
    argument, or by those at `argnums`, each an array or a tree of arrays. With `argnames` it is a
    pair: that by the positional arguments, and a dict for those keywords.
    """
    numbers, names = _chosen(argnums, argnames)

    @functools.wraps(fun, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        missing = [i for i in numbers if i >= len(args)] + [n for n in names if n not in kwargs]
        if missing:
            raise ValueError(f"[grad] The call has no argument {missing[0]!r} to differentiate by.")
        tree = ({i: args[i] for i in numbers}, {name: kwargs[name] for name in names})
        with Trace() as trace:
            tracers = [
                calls.tracer(trace, a)
                for group in tree
                for key, value in group.items()
                for a in _arrays(leaves(value), "grad", f"The leaves of argument {key!r}")
            ]
            arguments = [calls.node_of(a) for a in tracers]
            positional, named = with_leaves(tree, tracers)
            result = fun(*[positional.get(i, a) for i, a in enumerate(args)], **{**kwargs, **named})
            loss = result[0] if isinstance(result, (tuple, list)) and result else result
            if not isinstance(loss, array) or loss.ndim:
                found = (
                    f"shape {loss.shape}" if isinstance(loss, array) else f"a {type(loss).__name__}"
                )
                raise ValueError(f"[grad] The function must return a 0-d array first, not {found}.")
            found_gradients = _pull_back(trace, arguments, [loss], [array(1, loss.dtype)])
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
