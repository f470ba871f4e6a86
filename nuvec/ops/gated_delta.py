"""The gated delta rule of linear attention."""

import math
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import float32, promote
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, float_type, on
from nuvec.ops.linalg import solve_triangular
from nuvec.ops.polymorphic import remembered
from nuvec.ops.primitive import Batch, Type, apply, require
from nuvec.ops.reduce import widened

_CHUNK = 32  # of positions. Its triangular system is a small matrix.


def _types(
    p: Any, q: array, k: array, v: array, gates: array, shares: array, state: array
) -> list[Type]:
    require(q.ndim == v.ndim == gates.ndim == 4 and q.size and v.size)
    require(q.shape == k.shape and q.shape[:2] == v.shape[:2] and v.shape[2] % q.shape[2] == 0)
    require(gates.shape[:3] == shares.shape == v.shape[:3] and gates.shape[3] in (1, q.shape[3]))
    require(state.shape == (len(v), *v.shape[2:], q.shape[3]))
    require(q.dtype.kind == "f" and q.dtype is k.dtype is v.dtype)
    require(gates.dtype is shares.dtype is state.dtype is promote(q.dtype, float32))
    return [(v.shape, v.dtype), (state.shape, state.dtype)]


def _step(state: array, q: array, k: array, v: array, gates: array, shares: array) -> list[array]:
    """For one position. The arrays are (batch, heads, positions, width), here and below."""
    decayed = state * gates
    moved = decayed + ((v - (decayed * k).sum(-1)[..., None, :]) * shares).mT * k
    return [(moved * q).sum(-1)[..., None, :], moved]


def _chunk(state: array, q: array, k: array, v: array, gates: array, shares: array) -> list[array]:
    """For many positions with one gate each, by matmuls.

    A position's change depends linearly on the earlier ones, so all solve one triangular system.
    """
    n = q.shape[-2]
    # From the start to a position, and from one position to a later one. A gate may be zero.
    decay = m.cumprod(gates, -2)
    between = m.tril(m.cumprod(m.where(m.tri(n, k=-1), gates, 1), -2))
    system = m.where(m.eye(n), 1, shares * between * (k @ k.mT))
    changes = solve_triangular(system, shares * (v - decay * (k @ state.mT)))
    out = decay * (q @ state.mT) + (between * (q @ k.mT)) @ changes
    return [out, decay[..., -1:, :] * state + (changes.mT * between[..., -1:, :]) @ k]


def _composed(
    p: Any, q: array, k: array, v: array, gates: array, shares: array, state: array
) -> list[array]:
    q, k = (m.repeat(a, v.shape[2] // a.shape[2], 2) for a in (q, k))
    sequences = [widened(a).swapaxes(1, 2) for a in (q, k, v, gates, shares[..., None])]
    advance, size = (_chunk, _CHUNK) if gates.shape[-1] == 1 else (_step, 1)
    outputs = []
    for t in range(0, v.shape[1], size):
        out, state = advance(state, *(a[:, :, t : t + size] for a in sequences))
        outputs.append(out.swapaxes(1, 2).astype(v.dtype))
    return [m.concatenate(outputs, 1), state]


def _batch(b: Batch) -> list[array] | None:
    inputs = b.spread()
    if not b.size:
        return None
    found = b.apply([m.flatten(a, 0, 1) for a in inputs])
    return [a.reshape(b.size, -1, *a.shape[1:]) for a in found]


GATED_DELTA = Primitive("GatedDelta", outputs=_types, batch=_batch, composed=_composed)


@remembered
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
    """The outputs and the last state of the gated delta rule, for a whole sequence in one kernel.

    q and k are (batch, length, key heads, key width), v is (batch, length, heads, width), and the
    state S is (batch, heads, width, key width). A step scales S by `gamma`, moves S @ k towards v
    by the share `beta`, and gives S @ q. Where `mask` is false it changes nothing and gives zeros.

    `gamma` and `beta` are (batch, length, heads), and `mask` is (batch, length). `gamma` may also
    have the key width as a last axis.

    >>> k, v, one = mx.ones((1, 1, 1, 1)), mx.full((1, 1, 1, 1), 6.0), mx.ones((1, 1, 1))
    >>> output, state = mx.fast.gated_delta_update(k, k, v, gamma=one, beta=one / 2)
    >>> output.item()
    3.0
    """
    name = "gated_delta_update"
    q, k, v, gamma, beta = (as_array(a, name) for a in (q, k, v, gamma, beta))
    dtype = float_type(name, q, k, v)
    fits = q.ndim == v.ndim == 4 and q.shape == k.shape and q.shape[:2] == v.shape[:2]
    fits = fits and q.shape[2] > 0 and math.prod(gamma.shape[3:]) in (1, q.shape[3])
    if not fits or v.shape[2] % q.shape[2] or not gamma.shape[:3] == beta.shape == v.shape[:3]:
        shapes = ", ".join(str(a.shape) for a in (q, k, v, gamma, beta))
        raise ValueError(f"[{name}] The shapes {shapes} of q, k, v, gamma and beta do not fit.")
    with on(stream):
        shape, wide = (len(v), *v.shape[2:], q.shape[-1]), promote(dtype, float32)
        state = m.broadcast_to(array(0 if initial_state is None else initial_state, wide), shape)
        if not (q.size and v.size):
            return [m.zeros(v.shape, dtype), state]
        gamma = gamma.reshape(*beta.shape, -1)
        if mask is not None:
            seen = mask[:, :, None, None]
            k, v, gamma = m.where(seen, k, 0), m.where(seen, v, 0), m.where(seen, gamma, 1)
            q, beta = m.where(seen, q, 0), m.where(seen[..., 0], beta, 0)
        narrow = [a.astype(dtype) for a in (q, k, v)]
        return apply(GATED_DELTA, [*narrow, gamma.astype(wide), beta.astype(wide), state])
