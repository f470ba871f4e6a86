"""Cross entropy over classes, with a derivative that is one pass over the logits."""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core.device import gpu
from nuvec.core.dtype import float32, int64, uint64
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import on
from nuvec.ops.reduce import shifted_total, widened

# It shows its first input. The others are what its derivative needs.
_CROSS_ENTROPY = Primitive("CrossEntropy", Kind.IDENTITY)
LARGE_LOGITS, _CHUNK = 1 << 24, 8


def _padded_product(logits: array) -> array:
    """Logits that a transform has seen come from a large product, again with aligned rows.

    A GPU's fast products need those, and would copy the logits once and their cotangent twice.
    The padding repeats the last class, which is what a target beyond the classes reads.
    """
    node, extra = calls.node_of(logits), -logits.shape[-1] % _CHUNK
    wanted = extra and logits.itemsize == 2 and logits.size >= LARGE_LOGITS
    if not (wanted and calls.is_traced(logits) and node.primitive.name == "Matmul"):
        return logits
    x, weight = map(calls.array_of, node.operands)
    if node.stream.device.type != gpu or weight.ndim != 2:
        return logits
    with on(node.stream):
        last = m.stop_gradient(m.broadcast_to(weight.T[-1], (extra, len(weight))))
        return x @ m.concatenate([weight.T, last]).T


def _places(targets: array, classes: int, padded: int) -> array:
    """Indices along a padded axis that count from the end, or are out of range, as before."""
    places = targets[..., None]
    if padded == classes:
        return places
    places = (m.minimum(places, classes) if places.dtype is uint64 else places).astype(int64)
    inside = m.where(places < 0, m.maximum(places, -padded) - (padded - classes), places)
    return m.where(places < classes, inside, padded)


def losses(logits: array, targets: array) -> array:
    """In at least float32, for arguments that the caller has checked."""
    padded, classes = _padded_product(logits), logits.shape[-1]
    logits = padded[..., :classes]
    shift, total = shifted_total(logits, (logits.ndim - 1,))
    chosen = widened(m.take_along_axis(padded, _places(targets, classes, padded.shape[-1]), -1))
    value = m.stop_gradient((m.log(total) + (shift - chosen))[..., 0])
    inputs = [value, logits, targets, chosen, shift, total, padded]
    return calls.apply(_CROSS_ENTROPY, inputs, value.shape, value.dtype)


def before_widening(logits: array) -> array:
    """The half-precision array that a transform has seen cast to `logits`, or else `logits`."""
    node = calls.node_of(logits)
    if calls.is_traced(logits) and logits.dtype is float32 and node.primitive.name == "AsType":
        source = calls.array_of(node.operands[0])
        return source if source.dtype.kind == "f" and source.itemsize == 2 else logits
    return logits


def derivative(g: array, out: array, inputs: Sequence[array]) -> list[array | None]:
    _, logits, targets, chosen, shift, total, padded = inputs
    g, classes = g[..., None], logits.shape[-1]
    # `depends` keeps `compile` from sharing the exponentials with the loss, which would store them.
    slopes, own = (m.exp(a - shift) * (g / total) for a in (widened(m.depends(padded, [])), chosen))
    places = _places(targets, classes, padded.shape[-1])
    whole = m.put_along_axis(slopes.astype(padded.dtype), places, own - g, -1)
    return [*[None] * 6, whole.at[..., classes:].set(0) if padded.shape[-1] > classes else whole]
