"""Scaled dot-product attention, and its gradient, whose memory is linear in the length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import Dtype, bool_, float32, float64, promote
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.common import Dims, Place, as_array, float_type, joint_shape, on
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.primitive import Batch, Operation, Type, apply, by_composed_form, require
from nuvec.ops.reduce import widened

# Without a kernel, and by a mask, the gradient takes a chunk of queries at a time. A chunk has
# about this many scores, but enough queries for its matmuls to run at full speed.
CHUNK_SCORES, LEAST_QUERIES = 1 << 25, 64
_NAME = "scaled_dot_product_attention"


class Attend(NamedTuple):
    """The inputs are q, k, v, and those of the mask and the sinks that it has."""

    scale: float
    causal: bool
    has_mask: bool = False
    has_sinks: bool = False


def _attended_type(p: Attend, q: array, k: array, v: array, *rest: array) -> Type:
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if not (
        len(q_shape) == len(k_shape) == len(v_shape) == 4
        and k_shape[:3] == v_shape[:3]
        and (q_shape[0], q_shape[3]) == (k_shape[0], k_shape[3])
        and 0 not in (k_shape[1], k_shape[3], k_shape[2] or not q_shape[2])
        and q_shape[1] % k_shape[1] == 0
    ):
        raise ValueError(
            f"[{_NAME}] Queries {q_shape}, keys {k_shape} and values {v_shape} do not fit (batch, "
            "heads, length, width), with at least one key and whole groups of query heads."
        )
    require(q.dtype is k.dtype is v.dtype and q.dtype.kind == "f")
    require(len(rest) == p.has_mask + p.has_sinks and not (p.causal and p.has_mask))
    if p.has_mask:
        mask, scores = rest[0], (*q_shape[:3], k_shape[2])
        if joint_shape([mask.shape, scores], _NAME) != scores:
            raise ValueError(
                f"[{_NAME}] A mask of shape {mask.shape} does not fit the scores, {scores}."
            )
        require(mask.dtype in (bool_, q.dtype))
    if p.has_sinks and rest[-1].shape != q_shape[1:2]:
        raise ValueError(
            f"[{_NAME}] {q_shape[1]} heads need as many sinks, not shape {rest[-1].shape}."
        )
    return (*q_shape[:3], v_shape[3]), q.dtype


def _by_positions(shape: Dims, dtype: Dtype) -> tuple[Dims, Dtype, Dims]:
    """With its positions before its heads in memory, like the projection that it meets next."""
    _, heads, length, width = shape
    return shape, dtype, (length * heads * width, width, heads * width, 1)


def _types(p: Attend, *inputs: array) -> list[Any]:
    """The residual is each query's log-sum-exp, as its largest score and its total weight.

    In one number, the total would be lost beside the large scores of a mask.
    """
    shape, dtype = _attended_type(p, *inputs)
    return [_by_positions(shape, dtype), ((*shape[:3], 2), promote(dtype, float32))]


def _by_key_head(a: array, k: array) -> array:
    """(batch, heads, length, width), with the heads that share one of `k` joined along length."""
    return a.reshape(*k.shape[:2], a.shape[1] // k.shape[1] * a.shape[2], a.shape[3])


def _scores(q: array, k: array, scale: float, shift: int | None, mask: array | None) -> array:
    """The scores, with the dtype's minimum where masked. Query i sees keys up to i + `shift`."""
    lowest = m.finfo(q.dtype).min
    scores = (_by_key_head(q * scale, k) @ m.swapaxes(k, 2, 3)).reshape(*q.shape[:3], k.shape[2])
    if shift is not None:
        mask = m.tri(q.shape[2], k.shape[2], shift, bool_)
    if mask is None:
        return scores
    return (
        m.where(mask, scores, lowest) if mask.dtype is bool_ else m.maximum(scores + mask, lowest)
    )


def _with_sinks(scores: array, sinks: array | None) -> array:
    """Each row is followed by its head's sink."""
    if sinks is None:
        return scores
    return m.concatenate([scores, m.broadcast_to(sinks[:, None, None], (*scores.shape[:3], 1))], -1)


def _composed(p: Attend, *inputs: array) -> list[array]:
    q, k, v = map(widened, inputs[:3])
    shift = k.shape[2] - q.shape[2] if p.causal else None
    scores = _scores(q, k, p.scale, shift, inputs[3] if p.has_mask else None)
    scores = _with_sinks(scores, inputs[-1] if p.has_sinks else None)
    weights, most = m.softmax(scores, -1)[..., : k.shape[2]], m.max(scores, -1, True)
    out = (_by_key_head(weights, k) @ v).reshape(*q.shape[:3], v.shape[3])
    statistics = m.concatenate([most, m.sum(m.exp(scores - most), -1, True)], -1)
    return [out.astype(inputs[0].dtype), m.stop_gradient(statistics).astype(q.dtype)]


def _in_chunks(p: Attend, inputs: Sequence[array], g: array, by_mask: bool) -> list[Any]:
    """The gradients, in at least float32. That by the sinks is each query's share."""
    scale, causal, has_mask, has_sinks = p
    q, k, v = map(widened, inputs[:3])
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    mask = m.broadcast_to(inputs[3], (batch, heads, queries, keys)) if has_mask else None
    sinks = inputs[-1] if has_sinks else None
    mask_shape = ((1, 1, 1, 1) + inputs[3].shape)[-4:] if has_mask else ()
    shared = [axis for axis, length in enumerate(mask_shape) if length == 1]
    height = max(CHUNK_SCORES // max(batch * heads * keys, 1), LEAST_QUERIES)
    by_query: list[array] = []
    by_score: list[array] = []
    by_sink: list[array] = []
    totals: list[array] = []
    for first in range(0, max(queries, 1), height):
        last, shift = min(first + height, queries), first + keys - queries
        # A query that sees no key averages all of them.
        seen = last + keys - queries if causal and shift >= 0 else keys
        chunk, slope = q[:, :, first:last], _by_key_head(widened(g[:, :, first:last]), k)
        if totals:
            chunk, slope = m.depends([chunk, slope], [by_query[-1], *by_score[-1:], *totals])
        part = None if mask is None else mask[:, :, first:last, :seen]
        scores = _scores(chunk, k[:, :, :seen], scale, shift if causal else None, part)
        both = m.softmax(_with_sinks(scores, sinks), -1)
        weights = both[..., :seen]
        by_weight = (slope @ m.swapaxes(v[:, :, :seen], 2, 3)).reshape(scores.shape)
        mean = m.sum(weights * by_weight, -1, True)
        # A score that the mask has replaced is a constant.
        moved = m.where(scores == m.finfo(q.dtype).min, 0, weights * (by_weight - mean))
        by_score += [m.sum(moved, shared, True)] if by_mask else []
        by_sink.append(m.sum(both[..., seen:] * -mean, 3).swapaxes(1, 2))
        by_query.append((_by_key_head(moved, k) @ k[:, :, :seen] * scale).reshape(chunk.shape))
        pairs = ((moved, _by_key_head(chunk * scale, k)), (weights, slope))
        added = [m.swapaxes(_by_key_head(a, k), 2, 3) @ b for a, b in pairs]
        if seen < keys:
            added = [m.pad(a, [(0, 0), (0, 0), (0, keys - seen), (0, 0)]) for a in added]
        totals = [a + b for a, b in zip(totals, added, strict=True)] if totals else added
    found = [m.concatenate(by_query, 2), *totals]
    if by_mask:
        joined = m.concatenate(by_score, 2)
        found.append((joined.sum(2) if 2 in shared else joined).reshape(inputs[3].shape))
    return found + [m.concatenate(by_sink, 1)] * has_sinks


def _vjp(op: Operation, cotangents: Sequence[array | None]) -> list[Any]:
    p, inputs, g = op.params, op.inputs, cotangents[0]
    if g is None:
        return [None] * len(inputs)
    if p.has_mask and op.active[3]:
        found = _in_chunks(p, inputs, g, by_mask=True)
    else:
        found = apply(ATTENTION_GRADIENT, [*inputs[:3], g, *op.out, *inputs[3:]], p)
        found[3:3] = [None] * p.has_mask
    return [*found[:-1], found[-1].sum((0, 1))] if p.has_sinks else found


def _batch(b: Batch) -> list[array] | None:
    """The batch joins the primitive's own or, where all of it shares the keys, the heads."""
    p, q = b.params, b.spread()[0]
    if p.has_sinks and b.flags[-1]:
        return None
    if b.size and not (any(b.flags[1:3]) or p.has_mask or p.has_sinks):
        found = b.apply([m.flatten(m.moveaxis(q, 0, 2), 1, 2), *b.inputs[1:]])
        return [m.moveaxis(a.reshape(*q.shape[1:3], b.size, *a.shape[2:]), 2, 0) for a in found]
    inputs = b.spread()[:3]
    if p.has_mask:
        mask = b._replace(rank=q.ndim).aligned()[3]
        inputs.append(m.broadcast_to(mask, q.shape[:2] + ((1, 1, 1) + mask.shape)[-3:]))
    found = b.apply([m.flatten(a, 0, 1) for a in inputs] + b.inputs[-1:] * p.has_sinks)
    return [a.reshape(*q.shape[:2], *a.shape[1:]) for a in found]


ATTENTION = Primitive(
    "ScaledDotProductAttention",
    params=Attend,
    outputs=_types,
    vjp=_vjp,
    batch=_batch,
    composed=_composed,
)


def _gradient_types(p: Attend, *inputs: array) -> list[Any]:
    q, k, v, g, out, statistics, *rest = inputs
    result, residual = _types(p, q, k, v, *rest)
    require([(a.shape, a.dtype) for a in (g, out, statistics)] == [*[result[:2]] * 2, residual])
    by_sinks = (len(q), q.shape[2], q.shape[1]), statistics.dtype
    return [*(_by_positions(a.shape, a.dtype) for a in (q, k, v)), *[by_sinks] * p.has_sinks]


def _composed_gradient(p: Attend, *inputs: array) -> list[array]:
    q, k, v, g, _, statistics, *rest = inputs
    found = _in_chunks(p, [q, k, v, *rest], g, by_mask=False)
    return [a.astype(q.dtype if i < 3 else statistics.dtype) for i, a in enumerate(found)]


def _rebuild_gradient(p: Attend, *inputs: array) -> Any:
    """A file from before the residual lacks it."""
    if len(inputs) == 5 + p.has_mask + p.has_sinks:
        inputs = (*inputs[:5], apply(ATTENTION, inputs[:3] + inputs[5:], p)[1], *inputs[5:])
    return apply(ATTENTION_GRADIENT, inputs, p)


# Its inputs are q, k, v, the cotangent, attention's two outputs, and the rest of its inputs.
ATTENTION_GRADIENT = Primitive(
    "AttentionGradient",
    params=Attend,
    outputs=_gradient_types,
    batch=by_composed_form,
    composed=_composed_gradient,
    rebuild=_rebuild_gradient,
)


@polymorphic
def scaled_dot_product_attention(
    q: array,
    k: array,
    v: array,
    *,
    scale: float,
    mask: str | array | None = None,
    sinks: array | None = None,
    force_fused: bool = False,
    stream: Place = None,
) -> array:
    """softmax(q @ k.T * scale + mask) @ v, for arrays shaped (batch, heads, length, width).

    Several query heads may share a key head. `mask` is "causal" (the last query sees every key),
    booleans that are true where a key is seen, or floats to add. `sinks` gives each head one more
    score, whose weight is dropped. A query that sees no key averages them all. Scores are never
    stored, except in float64, which `force_fused` therefore refuses.

    `q` is (batch, heads, queries, width), `k` is (batch, key heads, keys, width), and `v` is like
    `k` with any width. A mask broadcasts to (batch, heads, queries, keys). The result is like `q`,
    with the width of `v`. The usual `scale` is 1 / sqrt(width).

    >>> q = k = mx.ones((1, 1, 2, 4))
    >>> v = mx.array([2.0, 4.0]).reshape(1, 1, 2, 1)
    >>> mx.fast.scaled_dot_product_attention(q, k, v, scale=0.5, mask="causal").flatten()
    array([2, 3], dtype=float32)
    """
    inputs = [as_array(a, _NAME) for a in (q, k, v)]
    dtype, causal = float_type(_NAME, *inputs), isinstance(mask, str)
    if force_fused and dtype is float64:
        raise ValueError(f"[{_NAME}] There is no fused kernel for float64.")
    if isinstance(mask, str) and mask != "causal":
        raise ValueError(f'[{_NAME}] The only named mask is "causal", not "{mask}".')
    with on(stream):
        inputs = [a.astype(dtype) for a in inputs]
        if not (mask is None or causal):
            mask = as_array(mask, _NAME)
            if mask.dtype.kind in "ui":
                raise ValueError(
                    f"[{_NAME}] A mask has booleans, or floats to add, not {mask.dtype.name}. For "
                    "ones where a key is seen and zeros elsewhere, pass mask > 0."
                )
            if promote(mask.dtype, dtype) is not dtype:
                raise ValueError(
                    f"[{_NAME}] A {mask.dtype.name} mask would widen the {dtype.name} result."
                )
            inputs.append(mask if mask.dtype is bool_ else mask.astype(dtype))
        inputs += [] if sinks is None else [as_array(sinks, _NAME)]
        params = Attend(float(scale), causal, mask is not None and not causal, sinks is not None)
        if inputs[1].shape[2:3] == (0,):
            return m.zeros(*_attended_type(params, *inputs))
        return apply(ATTENTION, inputs, params)[0]
