"""Communication between processes. No transport is built in, so each program is a group of one."""

from collections.abc import Sequence
from typing import Any

from nuvec.core.dtype import Dtype
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array

__all__ = [
    "Group", "all_gather", "all_max", "all_min", "all_sum", "init", "is_available", "recv",
    "recv_like", "send", "sum_scatter",
]  # fmt: skip

_BACKENDS = ("any", "mpi", "nccl", "jaccl", "ring")


class Group:
    """The processes that take part in an operation."""

    def rank(self) -> int:
        """This process's number in the group."""
        return 0

    def size(self) -> int:
        """How many processes the group has."""
        return 1

    def split(self, color: int, key: int = -1) -> "Group":
        """The processes that give the same `color`, in the order of their keys."""
        raise RuntimeError("[distributed] A group of one cannot be split.")


def is_available(backend: str = "any") -> bool:
    """Whether that backend can join several processes."""
    return False


def init(strict: bool = False, backend: str = "any", *, all_gather_factory: Any = None) -> Group:
    """The group of all processes. With `strict`, a group of one is an error."""
    if backend not in _BACKENDS:
        raise ValueError(f"[distributed] The backend {backend!r} is not one of {_BACKENDS}.")
    if strict:
        raise RuntimeError("[distributed] nuvec has no backend that joins several processes.")
    return Group()


def all_sum(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """The element-wise sum of every process's `x`."""
    return array(as_array(x, "all_sum"))


def all_max(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """The element-wise maximum of every process's `x`."""
    return array(as_array(x, "all_max"))


def all_min(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """The element-wise minimum of every process's `x`."""
    return array(as_array(x, "all_min"))


def all_gather(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """Every process's `x`, joined along the first axis."""
    return array(as_array(x, "all_gather"))


def sum_scatter(x: array, *, group: Group | None = None, stream: Place = None) -> array:
    """This process's share, along the first axis, of `all_sum(x)`."""
    return array(as_array(x, "sum_scatter"))


def send(x: array, dst: int, *, group: Group | None = None, stream: Place = None) -> array:
    """`x`, which is sent to rank `dst` when it is evaluated."""
    raise ValueError(f"[send] A group of one has no other rank {dst}.")


def recv(
    shape: Sequence[int],
    dtype: Dtype,
    src: int,
    *,
    group: Group | None = None,
    stream: Place = None,
) -> array:
    """The array that rank `src` sends."""
    raise ValueError(f"[recv] A group of one has no other rank {src}.")


def recv_like(x: array, src: int, *, group: Group | None = None, stream: Place = None) -> array:
    """`recv` with the shape and dtype of `x`."""
    return recv(x.shape, x.dtype, src, group=group, stream=stream)
