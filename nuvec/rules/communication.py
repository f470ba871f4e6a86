"""The rules of exchanges between processes.

A result that every rank holds counts as one value, with the same cotangent everywhere. So a loss of
`all_sum(x)` passes its gradient to each rank's `x` as it is.
"""

from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import Dtype, int64
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.communication import Channel
from nuvec.ops.common import Dims
from nuvec.ops.tracing import at_each_call


def exchanged(channel: Channel, op: str, x: array) -> array:
    """A collective operation on the default stream."""
    shape = x.shape
    if op in ("all_gather", "sum_scatter"):
        length = len(x) * channel.size if op == "all_gather" else len(x) // channel.size
        shape = (length, *shape[1:])
    return exchange(channel, op, 0, x, shape, x.dtype)


def exchange(channel: Channel, op: str, peer: int, x: array, shape: Dims, dtype: Dtype) -> array:
    turn = at_each_call(lambda: calls.literal(channel.agreement.next_turn(op, peer), int64))
    primitive = Primitive("Communication", Kind.EXCHANGE, (channel, op, peer))
    return calls.apply(primitive, [x, turn], shape, dtype)


def _share(channel: Channel, x: array, extreme: array) -> array:
    """This rank's part in an extreme. Ranks that tie have equal ones."""
    won = (x == extreme).astype(x.dtype)
    return won / exchanged(channel, "all_sum", won)


def _vjp(
    g: array, out: array, inputs: Sequence[array], channel: Channel, op: str, peer: int
) -> list[array | None]:
    x = inputs[0]
    if op in ("all_max", "all_min"):
        return [g * _share(channel, x, out), None]
    if op == "all_gather":
        return [g[channel.rank * len(x) : (channel.rank + 1) * len(x)], None]
    if op == "sum_scatter":
        return [exchanged(channel, "all_gather", g), None]
    return [g if op == "all_sum" else None, None]


def _forward(
    tangents: Sequence[array],
    out: array,
    inputs: Sequence[array],
    channel: Channel,
    op: str,
    _: int,
) -> array | None:
    if op in ("all_max", "all_min"):
        return exchanged(channel, "all_sum", tangents[0] * _share(channel, inputs[0], out))
    return None if op in ("send", "recv") else exchanged(channel, op, tangents[0])


def _batch(b: Any) -> array:
    channel, op, _ = b.primitive.params
    if op in ("all_gather", "sum_scatter"):
        return m.swapaxes(exchanged(channel, op, m.swapaxes(b.inputs[0], 0, 1)), 0, 1)
    result: array = b.apply(b.inputs)
    return result


VJP, FORWARD, BATCH = (
    {"Communication": _vjp},
    {"Communication": _forward},
    {"Communication": _batch},
)
