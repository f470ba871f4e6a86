"""`checkpoint` and `custom_function`: functions that transforms treat as one operation."""

import functools
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

from nuvec import ops as m
from nuvec.base.branches import is_record
from nuvec.base.trees import leaves, tree_flatten, tree_map
from nuvec.core.node import running_transforms
from nuvec.frontend.array import array
from nuvec.frontend.trees import arrays_in, filled, skeleton
from nuvec.ops.primitive import spread
from nuvec.transforms.call import Rules, call
from nuvec.transforms.tape import Flat
from nuvec.transforms.vmap import leaf_axes


def _as_one_operation(
    fun: Callable[..., Any], args: Any, kwargs: Any, rules_for: Callable[[Any], Rules]
) -> Any:
    """`rules_for` is given the function's result."""
    if not running_transforms():
        return fun(*args, **kwargs)
    result = None

    def flat(inputs: Flat) -> Flat:
        nonlocal result
        given, named = filled(skeleton((args, kwargs)), iter(inputs))
        result = fun(*given, **named)
        return arrays_in(result)

    outputs = call(flat, arrays_in((args, kwargs)), lambda: rules_for(result))
    return filled(skeleton(result), iter(outputs))


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, whose intermediate values a gradient computes again instead of keeping them.

    The backward pass then needs only its inputs, for the time of a second forward pass.

    >>> block = mx.checkpoint(lambda x: mx.square(mx.square(x)))
    >>> mx.grad(block)(mx.array(2.0)).item()
    32.0
    """

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return _as_one_operation(fun, args, kwargs, lambda result: Rules())

    return checkpointed


class _Rules:
    """The user's rules for one call, as functions of flat lists."""

    def __init__(self, owner: "custom_function", args: Any, kwargs: Any, result: Any) -> None:
        self.owner, self.result = owner, skeleton(result)
        self.result_shapes = [out.shape for out in arrays_in(result)]
        self.arguments, self.keywords = (
            skeleton(args[0] if len(args) == 1 else args),
            skeleton(kwargs),
        )
        self.count = len(arrays_in(args))

    def _run(self, rule: str, inputs: Flat, *rest: Any) -> Any:
        remaining = iter(inputs)
        primals = filled(self.arguments, remaining)
        return self.owner._rules[rule](primals, *rest, **filled(self.keywords, remaining))

    def _matching(self, rule: str, tree: Any, bones: Any) -> Flat:
        """The leaves of `tree` at the places where `bones` has arrays."""
        shape = filled(bones, itertools.repeat(_HERE))
        places = [leaf for _, leaf in tree_flatten(shape, is_leaf=_is_constant)]
        values = leaves(tree)
        if len(values) == len(places):
            values = [value for value, place in zip(values, places, strict=True) if place is _HERE]
        if len(values) != sum(place is _HERE for place in places) or not all(
            v is None or isinstance(v, array) for v in values
        ):
            raise ValueError(
                f"[custom_function] The {rule} rule of {self.owner._name} must return one array "
                f"for each of {'the arguments' if rule == 'vjp' else 'the results'}."
            )
        return values

    def _checked(self, rule: str, values: Flat, shapes: Sequence[tuple[int, ...]]) -> Flat:
        for i, (value, shape) in enumerate(zip(values, shapes, strict=True)):
            if value is not None and value.shape != shape:
                raise ValueError(
                    f"[custom_function] The {rule} rule of {self.owner._name} gives shape "
                    f"{value.shape} for array {i}, which has shape {shape}."
                )
        return values

    def vjp(self, inputs: Flat, cotangents: Flat, outputs: Flat) -> Flat:
        tree = self._run(
            "vjp", inputs, filled(self.result, iter(cotangents)), filled(self.result, iter(outputs))
        )
        return self._checked(
            "vjp",
            self._matching("vjp", tree, self.arguments),
            [a.shape for a in inputs[: self.count]],
        )

    def jvp(self, inputs: Flat, tangents: Flat) -> Flat:
        if all(t is None for t in tangents[: self.count]):
            return [None] * len(self.result_shapes)
        tree = self._run("jvp", inputs, filled(self.arguments, iter(tangents)))
        return self._checked("jvp", self._matching("jvp", tree, self.result), self.result_shapes)

    def vmap(self, inputs: Flat, flags: Sequence[bool]) -> Flat:
        if any(flags[self.count :]):
            raise ValueError(
                f"[custom_function] The vmap rule of {self.owner._name} cannot see a batched array "
                "that is captured or passed by keyword."
            )
        given = iter(0 if flag else None for flag in flags)
        axes = tree_map(
            lambda place: next(given) if place is _HERE else None,
            filled(self.arguments, itertools.repeat(_HERE)),
            is_leaf=_is_constant,
        )
        tree, out_axes = self._run("vmap", inputs, axes)
        size = len(inputs[list(flags).index(True)])
        pairs = zip(
            leaves(tree),
            leaf_axes(out_axes, tree, f"the result of the vmap rule of {self.owner._name}"),
            strict=True,
        )
        moved = [
            spread(a if axis is None else m.moveaxis(a, axis, 0), axis is not None, size)
            if isinstance(a, array)
            else a
            for a, axis in pairs
        ]
        return self._matching("vmap", moved, self.result)


_HERE: Any = object()


def _is_constant(part: Any) -> bool:
    """A dataclass without arrays, for which a rule gives one None."""
    return is_record(part) and not any(leaf is _HERE for leaf in leaves(part))


class custom_function:
    """A decorator for a function whose derivatives or batching you define.

    The methods `vjp`, `jvp` and `vmap` are decorators for those rules; one that is not given is
    derived as usual. A rule gets the positional arguments as one tree, or a single one as it is,
    and the keyword arguments as keywords. To a rule, any other array that the function uses is a
    constant.

    >>> @mx.custom_function
    ... def rounded(x):
    ...     return mx.round(x)
    >>> @rounded.vjp
    ... def straight_through(x, cotangent, output):
    ...     return cotangent
    >>> mx.value_and_grad(lambda x: 3 * rounded(x))(mx.array(1.2))
    (array(3, dtype=float32), array(3, dtype=float32))
    """

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._function, self._name = f, getattr(f, "__name__", "the function")
        self._rules: dict[str, Callable[..., Any]] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def vjp(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f(primals, cotangents, outputs)` gives the cotangents of the primals."""
        self._rules["vjp"] = f
        return f

    def jvp(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f(primals, tangents)` gives the tangents of the outputs.

        A tangent may be None for zero.

        >>> rounded = mx.custom_function(mx.round)
        >>> _ = rounded.jvp(lambda x, tangent: tangent)
        >>> mx.jvp(rounded, [mx.array(1.2)], [mx.array(5.0)])[1]
        [array(5, dtype=float32)]
        """
        self._rules["jvp"] = f
        return f

    def vmap(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f(inputs, axes)` gives the batched outputs and their axes. An axis may be None.

        >>> total = mx.custom_function(mx.sum)
        >>> _ = total.vmap(lambda x, axis: (mx.moveaxis(x, axis, 0).flatten(1).sum(1), 0))
        >>> mx.vmap(total)(mx.ones((2, 3))).tolist()
        [3.0, 3.0]
        """
        self._rules["vmap"] = f
        return f

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def rules_for(result: Any) -> Rules:
            rules = _Rules(self, args, kwargs, result)
            return Rules(**{name: getattr(rules, name) for name in self._rules})

        return _as_one_operation(self._function, args, kwargs, rules_for)
