"""The gated delta rule of linear attention."""

import math

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, float_type, on
from nuvec.ops.reduce import widened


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

    `gamma` and `beta` are (batch, length, heads), and `mask` is (batch, length).

    >>> k, v, one = mx.ones((1, 1, 1, 1)), mx.full((1, 1, 1, 1), 6.0), mx.ones((1, 1, 1))
    >>> output, state = mx.fast.gated_delta_update(k, k, v, gamma=one, beta=one / 2)
    >>> output.item()
    3.0
    """
    name = "gated_delta_update"
    q, k, v, gamma, beta = (as_array(a, name) for a in (q, k, v, gamma, beta))
    dtype = float_type(name, q, k, v)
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
