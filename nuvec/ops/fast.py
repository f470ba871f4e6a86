"""Parts of a transformer as single kernels.

Each also has a composed form with the primitive's inputs and parameters. It serves float64, and
the derivatives that have no rule of their own.
"""

import math
from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import Dtype, bool_, float64, int32, promote
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops import entropy
from nuvec.ops.common import Dims, Place, as_array, joint_shape, on
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.reduce import widened


def _composed_norm(
    centre: bool, inputs: Sequence[array], eps: float, has_weight: bool, has_bias: bool
) -> array:
    x = widened(inputs[0])
    if centre:
        x = x - m.mean(x, -1, True)
    x = x * m.rsqrt(m.mean(m.square(x), -1, True) + eps)
    x = x * inputs[1] if has_weight else x
    return (x + inputs[-1] if has_bias else x).astype(inputs[0].dtype)


def _composed_rope(
    inputs: Sequence[array], dims: int, traditional: bool, base: float, scale: float
) -> array:
    x, half = widened(inputs[0]), dims // 2
    if len(inputs) > 2:
        rates = 1 / inputs[2].astype(x.dtype)
    else:
        rates = m.exp(m.arange(half, dtype=x.dtype) * (-math.log(base) / half))
    positions = inputs[1].reshape(-1, *[1] * (x.ndim - 1)) + m.arange(x.shape[-2])[:, None]
    angles = positions.astype(x.dtype) * scale * rates
    a, b = (
        (x[..., 0:dims:2], x[..., 1:dims:2]) if traditional else (x[..., :half], x[..., half:dims])
    )
    pair = [a * m.cos(angles) - b * m.sin(angles), a * m.sin(angles) + b * m.cos(angles)]
    turned = m.flatten(m.stack(pair, -1 if traditional else -2), -2)
    return m.concatenate([turned, x[..., dims:]], -1).astype(inputs[0].dtype)


def by_key_head(a: array, k: array) -> array:
    """(batch, heads, length, width), with the heads that share one of `k` joined along length."""
    return a.reshape(*k.shape[:2], a.shape[1] // k.shape[1] * a.shape[2], a.shape[3])


def attention_scores(
    q: array, k: array, scale: float, shift: int | None, mask: array | None
) -> array:
    """The scores, with the dtype's minimum where masked. Query i sees keys up to i + `shift`."""
    lowest = m.finfo(q.dtype).min
    scores = (by_key_head(q * scale, k) @ m.swapaxes(k, 2, 3)).reshape(*q.shape[:3], k.shape[2])
    if shift is not None:
        mask = m.tri(q.shape[2], k.shape[2], shift, bool_)
    if mask is None:
        return scores
    return (
        m.where(mask, scores, lowest) if mask.dtype is bool_ else m.maximum(scores + mask, lowest)
    )


def attention_weights(scores: array, sinks: array | None) -> array:
    """The softmax of the scores, each row followed by its head's sink."""
    if sinks is not None:
        sinks = m.broadcast_to(sinks[:, None, None], (*scores.shape[:3], 1))
        scores = m.concatenate([scores, sinks], -1)
    return m.softmax(scores, -1)


def _composed_attention(
    inputs: Sequence[array], scale: float, causal: bool, has_mask: bool, has_sinks: bool
) -> array:
    q, k, v = map(widened, inputs[:3])
    shift = k.shape[2] - q.shape[2] if causal else None
    scores = attention_scores(q, k, scale, shift, inputs[3] if has_mask else None)
    weights = attention_weights(scores, inputs[-1] if has_sinks else None)[..., : k.shape[2]]
    return (by_key_head(weights, k) @ v).reshape(*q.shape[:3], v.shape[3]).astype(inputs[0].dtype)


COMPOSED: dict[str, Any] = {
    "RMSNorm": lambda *arguments: _composed_norm(False, *arguments),
    "LayerNorm": lambda *arguments: _composed_norm(True, *arguments),
    "RoPE": _composed_rope,
    "ScaledDotProductAttention": _composed_attention,
}


def _fused(name: str, inputs: list[array], shape: Dims, params: tuple[Any, ...]) -> array:
    dtype = inputs[0].dtype
    if dtype is float64:
        result: array = COMPOSED[name](inputs, *params)
        return result
    return calls.apply(Primitive(name, Kind.KERNEL, params), inputs, shape, dtype)


def _float_type(operation: str, *arrays: array) -> Dtype:
    dtype = arrays[0].dtype
    for a in arrays[1:]:
        dtype = promote(dtype, a.dtype)
    if dtype.kind != "f":
        raise ValueError(f"[{operation}] Needs real floats, not {dtype.name}.")
    return dtype


def _norm(
    name: str, operation: str, x: array, weight: array | None, bias: array | None, eps: float
) -> array:
    inputs = [
        as_array(x, operation),
        *(as_array(a, operation) for a in (weight, bias) if a is not None),
    ]
    if not eps >= 0:
        raise ValueError(f"[{operation}] eps={eps} is not zero or positive.")
    shape = inputs[0].shape
    if not shape:
        raise ValueError(f"[{operation}] The input needs at least one axis.")
    for vector in inputs[1:]:
        if vector.shape != shape[-1:]:
            raise ValueError(
                f"[{operation}] A weight or bias of shape {vector.shape} does not fit the last "
                f"axis of shape {shape}."
            )
    dtype = _float_type(operation, *(inputs if weight is not None else inputs[:1]))
    params = (float(eps), weight is not None, bias is not None)
    return _fused(name, [a.astype(dtype) for a in inputs], shape, params)


@polymorphic
def rms_norm(x: array, weight: array | None, eps: float, *, stream: Place = None) -> array:
    """x / sqrt(mean(x²) + eps) over the last axis, times `weight`."""
    with on(stream):
        return _norm("RMSNorm", "rms_norm", x, weight, None, eps)


@polymorphic
def layer_norm(
    x: array, weight: array | None, bias: array | None, eps: float, *, stream: Place = None
) -> array:
    """(x - mean) / sqrt(variance + eps) over the last axis, times `weight`, plus `bias`."""
    with on(stream):
        return _norm("LayerNorm", "layer_norm", x, weight, bias, eps)


@polymorphic
def rope(
    a: array,
    dims: int,
    *,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: int | array,
    freqs: array | None = None,
    stream: Place = None,
) -> array:
    """Rotary embedding of the first `dims` features of `a`, shaped (batch, ..., length, width).

    Pair i turns by (position + offset) * scale / base^(2i / dims), or over `freqs[i]` instead of
    that power. The pairs are neighbours if `traditional`, and otherwise dims / 2 apart. An array
    `offset` may hold one value per sequence.
    """
    a = as_array(a, "rope")
    _float_type("rope", a)
    if a.ndim < 3 or dims <= 0 or dims % 2 or dims > a.shape[-1]:
        raise ValueError(
            f"[rope] Needs at least 3 axes and an even dims within the last; got dims={dims} and "
            f"shape {a.shape}."
        )
    if (base is None) == (freqs is None) or (base is not None and not base > 0):
        raise ValueError("[rope] Give either a positive base or freqs, and None for the other.")
    offsets = calls.literal(offset, int32) if type(offset) is int else as_array(offset, "rope")
    if offsets.dtype.kind not in "ui" or offsets.shape not in ((), (1,), a.shape[:1]):
        raise ValueError(
            f"[rope] The offset is {offsets.dtype.name} {offsets.shape}; it must be one integer, "
            f"or one per sequence of shape {a.shape}."
        )
    inputs = [a, offsets.astype(int32, stream)]
    if freqs is not None:
        inputs.append(as_array(freqs, "rope"))
        if freqs.shape != (dims // 2,):
            raise ValueError(
                f"[rope] dims={dims} needs freqs of shape {(dims // 2,)}, not {freqs.shape}."
            )
    with on(stream):
        return _fused(
            "RoPE", inputs, a.shape, (int(dims), bool(traditional), float(base or 1), float(scale))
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
    """
    name = "scaled_dot_product_attention"
    q, k, v = as_array(q, name), as_array(k, name), as_array(v, name)
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if not (
        len(q_shape) == len(k_shape) == len(v_shape) == 4
        and k_shape[:3] == v_shape[:3]
        and (q_shape[0], q_shape[3]) == (k_shape[0], k_shape[3])
        and 0 not in (k_shape[1], k_shape[3], k_shape[2] or not q_shape[2])
        and q_shape[1] % k_shape[1] == 0
    ):
        raise ValueError(
            f"[{name}] Queries {q_shape}, keys {k_shape} and values {v_shape} do not fit (batch, "
            "heads, length, width), with at least one key and whole groups of query heads."
        )
    dtype = _float_type(name, q, k, v)
    if not k_shape[2]:
        return m.zeros((*q_shape[:3], v_shape[3]), dtype, stream=stream)
    if force_fused and dtype is float64:
        raise ValueError(f"[{name}] There is no fused kernel for float64.")
    with on(stream):
        inputs = [q.astype(dtype), k.astype(dtype), v.astype(dtype)]
        causal = isinstance(mask, str)
        if isinstance(mask, str):
            if mask != "causal":
                raise ValueError(f'[{name}] The only named mask is "causal", not "{mask}".')
        elif mask is not None:
            mask, scores = as_array(mask, name), (*q_shape[:3], k_shape[2])
            if joint_shape([mask.shape, scores], name) != scores:
                raise ValueError(
                    f"[{name}] A mask of shape {mask.shape} does not fit the scores, {scores}."
                )
            if promote(mask.dtype, dtype) is not dtype:
                raise ValueError(
                    f"[{name}] A {mask.dtype.name} mask would widen the {dtype.name} result."
                )
            inputs.append(mask if mask.dtype is bool_ else mask.astype(dtype))
        if sinks is not None:
            if as_array(sinks, name).shape != q_shape[1:2]:
                raise ValueError(
                    f"[{name}] {q_shape[1]} heads need as many sinks, not shape {sinks.shape}."
                )
            inputs.append(as_array(sinks, name))
        params = (float(scale), causal, mask is not None and not causal, sinks is not None)
        return _fused("ScaledDotProductAttention", inputs, (*q_shape[:3], v_shape[3]), params)


@polymorphic
def cross_entropy(logits: array, targets: array, *, stream: Place = None) -> array:
    """-log(softmax(logits))[target] over the last axis, in at least float32."""
    logits, targets = as_array(logits, "cross_entropy"), as_array(targets, "cross_entropy")
    _float_type("cross_entropy", logits)
    if not logits.ndim or targets.shape != logits.shape[:-1] or targets.dtype.kind not in "ui":
        raise ValueError(
            f"[cross_entropy] Logits of shape {logits.shape} need an integer for each row, not "
            f"{targets.dtype.name} {targets.shape}."
        )
    with on(stream):
        return entropy.losses(logits, targets)


def gated_delta_update(
    q: array,
    k: array,
    v: array,
    gamma: array,
    beta: array,
    initial_state: array | None = None,
    mask: array | None = None,
    stream: Place = None,
) -> list[array]:
    """The outputs and the last state of the gated delta rule, a step per position.

    q and k are (batch, length, key heads, key width), v is (batch, length, heads, width), and the
    state S is (batch, heads, width, key width). A step scales S by `gamma`, moves S @ k towards v
    by the share `beta`, and gives S @ q. Where `mask` is false it changes nothing and gives zeros.
    """
    name = "gated_delta_update"
    q, k, v, gamma, beta = (as_array(a, name) for a in (q, k, v, gamma, beta))
    dtype = _float_type(name, q, k, v)
    fits = q.ndim == v.ndim == 4 and q.shape == k.shape and q.shape[:2] == v.shape[:2]
    if not fits or v.shape[2] % q.shape[2] or not gamma.shape[:3] == beta.shape == v.shape[:3]:
        shapes = ", ".join(str(a.shape) for a in (q, k, v, gamma, beta))
        raise ValueError(f"[{name}] The shapes {shapes} of q, k, v, gamma and beta do not fit.")
    with on(stream):
        q, k = (m.repeat(widened(a), v.shape[2] // a.shape[2], 2)[..., None, :] for a in (q, k))
        shape = (len(v), *v.shape[2:], q.shape[-1])
        state = m.zeros(shape) if initial_state is None else m.broadcast_to(initial_state, shape)
        gamma, outputs = gamma.reshape(*beta.shape, 1, math.prod(gamma.shape[3:])), []
        for t in range(v.shape[1]):
            decayed = state * gamma[:, t]
            step = (v[:, t] - (decayed * k[:, t]).sum(-1)) * beta[:, t, :, None]
            moved = decayed + step[..., None] * k[:, t]
            seen = True if mask is None else mask[:, t, None, None]
            outputs.append(m.where(seen, (moved * q[:, t]).sum(-1), 0).astype(dtype))
            state = moved if mask is None else m.where(mask[:, t, None, None, None], moved, state)
        return [m.stack(outputs, 1) if outputs else v.astype(dtype), state]
