"""`vmap`: trace a function for one example, and rewrite each operation for the whole batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.base.branches import fields_of, is_record
from nuvec.base.trees import leaves, tree_flatten, with_leaves
from nuvec.core.builtin import OUTPUT
from nuvec.core.node import Node, Trace
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on, one_axis
from nuvec.ops.primitive import Batch, spread
from nuvec.transforms import effects, tape
from nuvec.transforms.tape import Flat, as_list


def batched(
    function: Callable[[Flat], Flat],
    inputs: Flat,
    flags: Sequence[bool],
    size: int,
    labels: Sequence[str] | None = None,
) -> list[tuple[Any, bool]]:
    """The results for inputs that have, if flagged, a batch axis at 0; and whether each has one."""
    with Trace() as trace:
        examples, known = list(inputs), {}
        for i, a in enumerate(inputs):
            if flags[i] and a is not None:
                label = f"{labels[i] if labels else 'an argument'} of a function that vmap traced"
                examples[i] = calls.placeholder(trace, a.shape[1:], a.dtype, label)
                known[calls.node_of(examples[i])] = a
        with effects.Scope(trace) as scope:
            outputs = function(examples)
        nodes = [calls.node_of(out) if isinstance(out, array) else None for out in outputs]
        printed = scope.results()
        if scope.token is not None:
            known[calls.node_of(scope.token)] = spread(effects.token(), False, size)
        ends = [out for out in outputs if isinstance(out, array)] + printed
        steps = tape.between(trace, known, ends, derivative=False)
        for node, sources in tape.blaming(steps.items(), derivative=False):
            with on(node.stream):
                values = [
                    known[source] if source in known else calls.array_of(source)
                    for source in sources
                ]
                known[node] = _step(node, values, [source in known for source in sources], size)
    for given_back in calls.nodes_of(printed):
        effects.complete(effects.token() & (known[given_back].any() | True))
    return [
        (known[node], True) if node in known else (out, False)
        for node, out in zip(nodes, outputs, strict=True)
    ]


def over_batch(
    function: Callable[[Flat], Flat], inputs: Flat, flags: Sequence[bool], size: int
) -> Flat:
    return [
        a if a is None else spread(a, flag, size)
        for a, flag in batched(function, inputs, flags, size)
    ]


def _step(node: Node, inputs: Flat, flags: list[bool], size: int) -> Any:
    """The batched value of a node. With several outputs it is a list."""
    primitive = node.primitive
    if primitive is OUTPUT:
        return inputs[0][node.position]
    found = primitive.batch(Batch(primitive, inputs, node.params, flags, size, 1 + len(node.dims)))
    if found is not None:
        return found
    composed = as_list(functools.partial(primitive.composed, node.params))
    found = over_batch(composed, inputs, flags, size)
    return found if node.likes else found[0]


def leaf_axes(axes: Any, tree: Any, what: str, path: str = "") -> list[int | None]:
    """One axis per leaf of `tree`, from `axes`, which may stop at any level of it."""
    if axes is None or isinstance(axes, int):
        return [axes] * len(leaves(tree))
    if is_record(tree):
        axes, tree = fields_of(axes) if type(axes) is type(tree) else axes, fields_of(tree)
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        keys: Any = tree
    elif (
        isinstance(axes, (list, tuple))
        and isinstance(tree, (list, tuple))
        and len(axes) == len(tree)
    ):
        keys = range(len(tree))
    else:
        found = (
            f"{len(tree)} entries"
            if isinstance(tree, (list, tuple, dict))
            else f"a {type(tree).__name__}"
        )
        raise ValueError(f"[vmap] {axes!r} does not match {what}{path}, which holds {found}.")
    return [
        axis for key in keys for axis in leaf_axes(axes[key], tree[key], what, f"{path}[{key!r}]")
    ]


def _input_axes(in_axes: Any, args: tuple[Any, ...]) -> list[int | None]:
    # For a single argument, the axes may describe it directly.
    if len(args) == 1 and not (isinstance(in_axes, (list, tuple)) and len(in_axes) == 1):
        in_axes = (in_axes,)
    return leaf_axes(in_axes, args, "the arguments")


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fun`, applied to each slice of its arguments along `in_axes`, as one batched computation.

    The results are stacked along `out_axes`. Both are an axis for all, or a tree of axes that
    matches the arguments or the results as deep as it goes; None marks what has no batch axis.

    >>> loss = lambda w, example: mx.square(w @ example)
    >>> per_example = mx.vmap(mx.grad(loss), in_axes=(None, 0))
    >>> per_example(mx.ones(2), mx.array([[1.0, 0.0], [1.0, 2.0]])).tolist()
    [[2.0, 0.0], [6.0, 12.0]]
    """

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            raise TypeError(
                f"[vmap] A mapped function takes no keywords, such as {min(kwargs)!r}: pass it by "
                "position, or bind it with functools.partial."
            )
        named, axes = tree_flatten(args), _input_axes(in_axes, args)
        inputs = [value for _, value in named]
        sizes: dict[int, str] = {}
        for i, ((name, value), axis) in enumerate(zip(named, axes, strict=True)):
            if axis is not None:
                if not isinstance(value, array):
                    raise ValueError(
                        f"[vmap] Argument {name} is a {type(value).__name__}: give it the axis "
                        "None."
                    )
                inputs[i] = m.moveaxis(
                    value, one_axis(axis, value.ndim, f"vmap, argument {name}"), 0
                )
                sizes.setdefault(len(inputs[i]), name)
        if len(sizes) != 1:
            found = ", ".join(f"{size} in argument {name}" for size, name in sizes.items())
            raise ValueError(
                f"[vmap] Needs one batch size, but found {found or 'no mapped argument'}."
            )
        (size,), results = sizes, []

        def flat(examples: Flat) -> Flat:
            results.append(fun(*with_leaves(args, examples)))
            return leaves(results[0])

        outputs = batched(
            flat,
            inputs,
            [axis is not None for axis in axes],
            size,
            [f"argument {name}" for name, _ in named],
        )
        single = (
            isinstance(results[0], array)
            and isinstance(out_axes, (list, tuple))
            and len(out_axes) == 1
        )
        stacked = []
        for (name, _), (out, flag), axis in zip(
            tree_flatten(results),
            outputs,
            leaf_axes(out_axes[0] if single else out_axes, results[0], "the result"),
            strict=True,
        ):
            if axis is None and flag:
                raise ValueError(
                    f"[vmap] The result{name[1:]} differs over the batch, so its axis cannot be "
                    "None."
                )
            stacked.append(
                m.moveaxis(spread(out, flag, size), 0, axis)
                if axis is not None and isinstance(out, array)
                else out
            )
        return with_leaves(results[0], stacked)

    return mapped
