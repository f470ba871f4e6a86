"""The recurrence of Mamba-1: each channel has a few states, which decay at their own rates."""

from typing import Any

from nuvec import ops as m
from nuvec.core.primitive import Primitive
from nuvec.frontend.array import array
from nuvec.ops.primitive import Type, by_composed_form, require


def _types(
    p: Any, x: array, steps: array, into: array, out_of: array, rates: array, state: array
) -> list[Type]:
    """x and its steps are (batch, length, channels), `into` and `out_of` (batch, length, states),
    the rates (channels, states), and the state has a batch of those."""
    require(x.ndim == into.ndim == 3 and x.size and into.size and x.shape[:2] == into.shape[:2])
    require(x.shape == steps.shape and into.shape == out_of.shape)
    require(rates.shape == (x.shape[2], into.shape[2]) and state.shape == (len(x), *rates.shape))
    require(x.dtype.kind == "f")
    require(all(a.dtype is x.dtype for a in (steps, into, out_of, rates, state)))
    return [(x.shape, x.dtype), (state.shape, x.dtype)]


def _composed(
    p: Any, x: array, steps: array, into: array, out_of: array, rates: array, state: array
) -> list[array]:
    outputs, inflow = [], steps * x
    for t in range(x.shape[1]):
        decay = m.exp(steps[:, t, :, None] * rates)
        state = decay * state + inflow[:, t, :, None] * into[:, t, None]
        outputs.append((state * out_of[:, t, None]).sum(-1))
    return [m.stack(outputs, 1), state]


SELECTIVE_SCAN = Primitive(
    "SelectiveScan", outputs=_types, batch=by_composed_form, composed=_composed
)
