"""Communication between the processes that `mpirun` starts: MPI, and NCCL for CUDA arrays.

An operation is lazy like any other. Evaluating it first evaluates those that were built on its
group before it, so that all ranks take them in one order.

Every process of a group calls each operation, with arrays of one shape and dtype. `group` defaults
to that of `init()`.

>>> group = mx.distributed.init()
>>> mx.distributed.all_gather(mx.array([group.rank()])).tolist() == list(range(group.size()))
True
"""

from nuvec.distributed.group import Group, init, is_available
from nuvec.distributed.operations import (
    all_gather,
    all_max,
    all_min,
    all_sum,
    recv,
    recv_like,
    send,
    sum_scatter,
)

__all__ = [
    "Group", "all_gather", "all_max", "all_min", "all_sum", "init", "is_available", "recv",
    "recv_like", "send", "sum_scatter",
]  # fmt: skip
