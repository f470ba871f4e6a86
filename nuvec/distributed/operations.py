"""The operations between the ranks of a group."""

import operator
from collections.abc import Sequence

from nuvec import ops as m
from nuvec.core.device import to_stream
from nuvec.core.dtype import Dtype, uint8
from nuvec.distributed.exchange import exchange, exchanged
from nuvec.distributed.group import Group, init
from nuvec.frontend import calls
from nuvec.frontend.array import array
from nuvec.ops.common import Dims, Place, as_array, as_dtype, integers, on


def _group(group: Group | None, name: str) -> Group:
    if not (group is None or isinstance(group, Group)):
        raise TypeError(f"[{name}] Expected a group, not {type(group).__name__}.")
    return group or init()


def _in_turn(group: Group, x: array) -> array:
    """`x`, after the group's latest operation."""
    return x if group._latest is None else m.depends(x, [group._latest])


def _as_latest(group: Group, result: array) -> array:
    if not calls.is_traced(result):
        group._latest = array(result)
    return result


def _collective(op: str, x: array, group: Group | None, stream: Place) -> array:
    x, group = as_array(x, op), _group(group, op)
    channel, place = group._route(to_stream(stream))
    if channel is None:
        return array(x)
    if op == "sum_scatter" and (x.ndim == 0 or len(x) % channel.size):
        raise ValueError(f"[{op}] {channel.size} ranks cannot share the first axis of {x.shape}.")
    with on(place):
        x = x[None] if op == "all_gather" and x.ndim == 0 else x
        return _as_latest(group, exchanged(channel, op, _in_turn(group, x)))


def _with_peer(
    op: str, x: array, shape: Dims, dtype: Dtype, peer: int, group: Group | None, stream: Place
) -> array:
    group, peer = _group(group, op), operator.index(peer)
    if group.size() == 1:
        raise ValueError(f"[{op}] A group of one has no other rank {peer}.")
    if not 0 <= peer < group.size() or peer == group.rank():
        raise ValueError(f"[{op}] {peer} is not another rank of {group!r}.")
    channel, place = group._route(to_stream(stream))
    assert channel is not None
    with on(place):
        return _as_latest(group, exchange(channel, op, peer, _in_turn(group, x), shape, dtype))


def all_sum(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """The element-wise sum of every process's `x`, in its dtype.

    >>> mx.distributed.all_sum(mx.array(1)).item() == mx.distributed.init().size()
    True
    """
    return _collective("all_sum", x, group, stream)


def all_max(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """The element-wise maximum of every process's `x`."""
    return _collective("all_max", x, group, stream)


def all_min(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """The element-wise minimum of every process's `x`."""
    return _collective("all_min", x, group, stream)


def all_gather(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """Every process's `x`, joined along the first axis."""
    return _collective("all_gather", x, group, stream)


def sum_scatter(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """This process's share, along the first axis, of `all_sum(x)`."""
    return _collective("sum_scatter", x, group, stream)


def send(x: array, dst: int, *, group: Group | None = None, stream: Place = None) -> array:
    """`x`, which is sent to rank `dst` when it is evaluated.

    Evaluate the result, or nothing is sent. The other process calls `recv` or `recv_like`.
    """
    x = as_array(x, "send")
    sent = _with_peer("send", x, (1,), uint8, dst, group, stream)
    result: array = m.depends(x, sent)
    return result


def recv(
    shape: Sequence[int],
    dtype: Dtype,
    src: int,
    *,
    group: Group | None = None,
    stream: Place = None,
) -> array:
    """The array that rank `src` sends, which must have that shape and dtype."""
    given = integers(shape, "recv"), as_dtype(dtype, "recv")
    return _with_peer("recv", array(0), *given, src, group, stream)


def recv_like(x: array, src: int, *, group: Group | None = None, stream: Place = None) -> array:
    """`recv` with the shape and dtype of `x`."""
    x = as_array(x, "recv_like")
    return recv(x.shape, x.dtype, src, group=group, stream=stream)
