"""Applying a primitive, and what its rules are given.

A `Primitive` has these rules, which are written with operations so that transforms compose:

- `outputs(params, *inputs)`: the result's type (shape, dtype), or a list of them for several. It
  raises for whatever would take a kernel outside its buffers, since a file can ask for anything.
- `vjp(op, g)`: a cotangent per input; None for zero, or an array that the input broadcasts to.
  With several outputs `g` is a list, with None for zero. It must be linear in `g`.
  A kernel that can add on the way gives the first input a `Total`, which includes `op.earlier`.
- `jvp(op, tangents)`: the tangent of the output. Each mode transposes the other's rule if it has
  none, and otherwise goes through the composed form.
- `batch(b)`: the result with a batch axis at 0, or None to go through the composed form.
- `composed(params, *inputs)`: the result by other operations, also where no kernel applies.
- `differentiable(node)`: whether a derivative passes through. By default one does.
- `rebuild(params, *inputs)`: takes the place of `apply` for other shapes and for a file's steps.

An output that only the reverse rule reads, a residual, is dropped by the operation. The rule finds
it in `op.out`, which makes the forward kernel write it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec.core import device
from nuvec.core.dtype import Dtype
from nuvec.core.node import Node
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.planner import has_kernel
from nuvec.ops.common import Dims, Place, on

Type = tuple[Dims, Dtype]


class _Misfit(Exception):
    pass


def require(condition: object) -> None:
    """For an `outputs` rule: what no public operation can get wrong, and so needs no message."""
    if not condition:
        raise _Misfit


def apply(
    primitive: Primitive, inputs: Sequence[array], params: Any = (), stream: Place = None
) -> Any:
    """The array that `primitive` makes of `inputs`, or the list of them."""
    try:
        types = primitive.outputs(params, *inputs)
    except _Misfit:
        given = ", ".join(f"{a.dtype.name} {a.shape}" for a in inputs)
        raise ValueError(f"[{primitive.name}] It cannot take {given} with {params}.") from None
    if primitive.composed is not None:
        candidates = device.backend(stream).candidates
        if not has_kernel(candidates, primitive.name, inputs, types, params):
            with on(stream):
                return primitive.composed(params, *inputs)
    if primitive.kind == Kind.HOSTED:
        candidates = device.backend(stream).candidates
        if not has_kernel(candidates, primitive.name, inputs, types, params):
            stream = device.cpu
    return calls.make(primitive, inputs, params, types, stream)


def rebuilt(primitive: Primitive, inputs: Sequence[array], params: Any) -> Any:
    if primitive.rebuild is None:
        return apply(primitive, inputs, params)
    return primitive.rebuild(params, *inputs)


class Operation(NamedTuple):
    """One use of a primitive, as a derivative rule sees it."""

    inputs: Sequence[array]
    out: Any  # an array, or the list of all outputs
    params: Any
    active: Sequence[bool]  # per input: whether the derivative passes through it
    earlier: array | None = None  # the cotangent that the first input has from other readers


class Total(NamedTuple):
    """A cotangent that includes `Operation.earlier`."""

    value: array


def spread(a: array, batched: bool, size: int) -> array:
    """`a` with a batch axis."""
    return a if batched else calls.broadcast(a, (size, *a.shape), "vmap")


class Batch(NamedTuple):
    """One use of a primitive, whose inputs have a batch axis at 0 where `flags` says so."""

    primitive: Primitive
    inputs: list[array]
    params: Any
    flags: list[bool]
    size: int
    rank: int  # of the batched result, if there is one

    def apply(self, inputs: Sequence[array], **changes: Any) -> Any:
        """The primitive on those inputs, with those parameters changed."""
        params = self.params._replace(**changes) if changes else self.params
        return apply(self.primitive, inputs, params)

    def aligned(self) -> list[array]:
        """The inputs, ready to be broadcast to the result."""
        return [
            a.reshape(self.size, *[1] * (self.rank - a.ndim), *a.shape[1:]) if flag else a
            for a, flag in zip(self.inputs, self.flags, strict=True)
        ]

    def spread(self) -> list[array]:
        """The inputs, all batched."""
        return [spread(a, flag, self.size) for a, flag in zip(self.inputs, self.flags, strict=True)]


# Rules that many primitives share


def like_input(params: Any, a: array, *others: array) -> Type:
    return a.shape, a.dtype


def zero_derivative(node: Node) -> bool:
    return False


def over_leading_axes(b: Batch) -> Any:
    return b.apply(b.spread())


def if_only_first(b: Batch) -> Any:
    """For a primitive that takes leading axes on its first input alone."""
    return None if any(b.flags[1:]) else b.apply(b.inputs)


def by_composed_form(b: Batch) -> None:
    return None
