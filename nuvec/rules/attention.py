"""The derivative of attention: a GPU's own kernels, or else a band of queries at a time.

Either way memory is linear in length.
"""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core import device
from nuvec.core.dtype import bool_
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.fast import attention_scores, attention_weights, by_key_head
from nuvec.ops.reduce import widened

# A band has about this many scores, but enough queries for its products to run at full speed.
BAND_SCORES, LEAST_QUERIES = 1 << 25, 64


def _in_bands(
    g: array,
    out: array,
    inputs: Sequence[array],
    scale: float,
    causal: bool,
    has_mask: bool,
    has_sinks: bool,
) -> list[array | None]:
    q, k, v = map(widened, inputs[:3])
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    mask = m.broadcast_to(inputs[3], (batch, heads, queries, keys)) if has_mask else None
    sinks = inputs[-1] if has_sinks else None
    height = max(BAND_SCORES // max(batch * heads * keys, 1), LEAST_QUERIES)
    by_query: list[array] = []
    by_score: list[array] = []
    by_sink: list[array] = []
    totals: list[array] = []
    for first in range(0, max(queries, 1), height):
        last, shift = min(first + height, queries), first + keys - queries
        # A query that sees no key averages all of them.
        seen = last + keys - queries if causal and shift >= 0 else keys
        band, slope = q[:, :, first:last], by_key_head(widened(g[:, :, first:last]), k)
        if totals:
            band, slope = m.depends([band, slope], [by_query[-1], *totals])
        part = None if mask is None else mask[:, :, first:last, :seen]
        scores = attention_scores(band, k[:, :, :seen], scale, shift if causal else None, part)
        both = attention_weights(scores, sinks)
        weights = both[..., :seen]
        by_weight = (slope @ m.swapaxes(v[:, :, :seen], 2, 3)).reshape(scores.shape)
        mean = m.sum(weights * by_weight, -1, True)
        # A score that the mask has replaced is a constant.
        moved = m.where(scores == m.finfo(q.dtype).min, 0, weights * (by_weight - mean))
        by_score.append(moved)
        by_sink.append(m.sum(both[..., seen:] * -mean, (0, 2, 3)))
        by_query.append((by_key_head(moved, k) @ k[:, :, :seen] * scale).reshape(band.shape))
        pairs = ((moved, by_key_head(band * scale, k)), (weights, slope))
        added = [m.swapaxes(by_key_head(a, k), 2, 3) @ b for a, b in pairs]
        if seen < keys:
            added = [m.pad(a, [(0, 0), (0, 0), (0, keys - seen), (0, 0)]) for a in added]
        totals = [a + b for a, b in zip(totals, added, strict=True)] if totals else added
    found: list[array | None] = [m.concatenate(by_query, 2), *totals]
    if mask is not None:
        found.append(None if mask.dtype is bool_ else m.concatenate(by_score, 2))
    return found + [sum(by_sink[1:], by_sink[0])] * has_sinks


def _composed(inputs: Sequence[array], scale: float, causal: bool) -> array:
    """The three gradients in one vector, each with its positions before its heads."""
    parts = _in_bands(inputs[3], inputs[4], inputs[:3], scale, causal, False, False)
    flat = [m.flatten(m.swapaxes(a, 1, 2)) for a in parts if a is not None]
    return m.concatenate(flat).astype(inputs[0].dtype)


def _has_kernel(q: array, k: array, v: array, causal: bool) -> bool:
    driver = getattr(device.backend(None), "driver", None)
    plain = k.shape == v.shape and q.size and not (causal and q.shape[2] > k.shape[2])
    length = max(q.shape[2], k.shape[2])
    return bool(
        plain and driver and driver.has_attention_gradient(q.dtype.name, q.shape[3], length)
    )


def joint_gradient(inputs: Sequence[array], scale: float, causal: bool) -> array:
    """`_composed` of q, k, v, the cotangent and the result, by a kernel where there is one."""
    q, k, v = inputs[:3]
    if not _has_kernel(q, k, v, causal):
        return _composed(inputs, scale, causal)
    primitive = Primitive("AttentionGradient", Kind.KERNEL, (scale, causal))
    return calls.apply(primitive, inputs, (q.size + 2 * k.size,), q.dtype)


def _attention(
    g: array, out: array, inputs: Sequence[array], scale: float, causal: bool, *extras: bool
) -> list[array | None]:
    q, k, v = inputs[:3]
    if any(extras) or not _has_kernel(q, k, v, causal):
        return _in_bands(g, out, inputs, scale, causal, *extras)
    parts = m.split(joint_gradient([*inputs, g, out], scale, causal), [q.size, q.size + k.size])
    return [
        m.swapaxes(part.reshape(m.swapaxes(a, 1, 2).shape), 1, 2)
        for part, a in zip(parts, inputs, strict=True)
    ]


VJP = {"ScaledDotProductAttention": _attention}
COMPOSED = {"AttentionGradient": _composed}
