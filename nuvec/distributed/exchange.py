"""The primitive of exchanges between processes.

A result that every rank holds counts as one value, with the same cotangent everywhere. So a loss of
`all_sum(x)` passes its gradient to each rank's `x` as it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nuvec import ops as m
from nuvec.core.dtype import Dtype, int64
from nuvec.core.primitive import Kind, Primitive
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.lowering.communication import Channel
from nuvec.ops.common import Dims
from nuvec.ops.primitive import Batch, Operation, apply
from nuvec.ops.tracing import at_each_call


class Exchange(NamedTuple):
    channel: Channel
    op: str
    peer: int
    shape: Dims  # of the result
    dtype: Dtype


def exchanged(channel: Channel, op: str, x: array) -> array:
    """A collective operation on the default stream."""
    shape = x.shape
    if op in ("all_gather", "sum_scatter"):
        length = len(x) * channel.size if op == "all_gather" else len(x) // channel.size
        shape = (length, *shape[1:])
    return exchange(channel, op, 0, x, shape, x.dtype)


def exchange(channel: Channel, op: str, peer: int, x: array, shape: Dims, dtype: Dtype) -> array:
    turn = at_each_call(lambda: calls.literal(channel.agreement.next_turn(op, peer), int64))
    return apply(COMMUNICATION, [x, turn], Exchange(channel, op, peer, shape, dtype))


def _share(channel: Channel, x: array, extreme: array) -> array:
    """This rank's part in an extreme. Ranks that tie have equal ones."""
    won = (x == extreme).astype(x.dtype)
    return won / exchanged(channel, "all_sum", won)


def _vjp(operation: Operation, g: array) -> list[array | None]:
    x, out, (channel, op, *_) = operation.inputs[0], operation.out, operation.params
    if op in ("all_max", "all_min"):
        return [g * _share(channel, x, out), None]
    if op == "all_gather":
        return [g[channel.rank * len(x) : (channel.rank + 1) * len(x)], None]
    if op == "sum_scatter":
        return [exchanged(channel, "all_gather", g), None]
    return [g if op == "all_sum" else None, None]


def _jvp(operation: Operation, tangents: Sequence[array]) -> array | None:
    x, out, (channel, op, *_) = operation.inputs[0], operation.out, operation.params
    if op in ("all_max", "all_min"):
        return exchanged(channel, "all_sum", tangents[0] * _share(channel, x, out))
    return None if op in ("send", "recv") else exchanged(channel, op, tangents[0])


def _batch(b: Batch) -> array:
    channel, op, *_ = b.params
    if op in ("all_gather", "sum_scatter"):
        return m.swapaxes(exchanged(channel, op, m.swapaxes(b.inputs[0], 0, 1)), 0, 1)
    return b.apply(b.inputs, shape=(b.size, *b.params.shape))


COMMUNICATION = Primitive(
    "Communication",
    Kind.EXCHANGE,
    Exchange,
    unique=True,
    outputs=lambda p, x, turn: (p.shape, p.dtype),
    vjp=_vjp,
    jvp=_jvp,
    batch=_batch,
    unexportable="a group lives only as long as its job",
)
