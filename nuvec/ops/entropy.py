"""Cross entropy over classes, with a derivative that is one pass over the logits."""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core.dtype import float32
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.reduce import shifted_total, widened

# It shows its first input. The others are what its derivative needs.
_CROSS_ENTROPY = Primitive("CrossEntropy", Kind.IDENTITY)


def losses(logits: array, targets: array) -> array:
    """In at least float32, for arguments that the caller has checked."""
    shift, total = shifted_total(logits, (logits.ndim - 1,))
    chosen = widened(m.take_along_axis(logits, targets[..., None], -1))
    value = m.stop_gradient((m.log(total) + (shift - chosen))[..., 0])
    inputs = [value, logits, targets, chosen, shift, total]
    return calls.apply(_CROSS_ENTROPY, inputs, value.shape, value.dtype)


def before_widening(logits: array) -> array:
    """The half-precision array that a transform has seen cast to `logits`, or else `logits`."""
    node = calls.node_of(logits)
    if calls.is_traced(logits) and logits.dtype is float32 and node.primitive.name == "AsType":
        source = calls.array_of(node.operands[0])
        return source if source.dtype.kind == "f" and source.itemsize == 2 else logits
    return logits


def derivative(g: array, out: array, inputs: Sequence[array]) -> list[array | None]:
    _, logits, targets, chosen, shift, total = inputs
    g = g[..., None]
    # `depends` keeps `compile` from sharing the exponentials with the loss, which would store them.
    slopes, own = (m.exp(a - shift) * (g / total) for a in (widened(m.depends(logits, [])), chosen))
    whole = m.put_along_axis(slopes.astype(logits.dtype), targets[..., None], own - g, -1)
    return [None, whole, None, None, None, None]
