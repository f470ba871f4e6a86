"""Sharing a model's work over a group of processes."""

import copy
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from nuvec import distributed
from nuvec import ops as m
from nuvec.base.trees import leaves, tree_map, with_leaves
from nuvec.core.dtype import Dtype
from nuvec.distributed import Group
from nuvec.frontend.array import array
from nuvec.nn import sharded
from nuvec.nn.clipping import clipped
from nuvec.nn.module import Module
from nuvec.nn.quantized import QuantizedLinear
from nuvec.nn.sharded import sum_gradients
from nuvec.transforms.custom import custom_function

__all__ = ["shard_inplace", "shard_linear", "sum_gradients"]

_LAYERS: dict[str, Any] = {
    "all-to-sharded": (sharded.AllToShardedLinear, sharded.QuantizedAllToShardedLinear),
    "sharded-to-all": (sharded.ShardedToAllLinear, sharded.QuantizedShardedToAllLinear),
}


def _check(sharding: Any) -> None:
    if not callable(sharding) and sharding not in tuple(_LAYERS):
        raise ValueError(
            f'[shard] Expected "all-to-sharded" or "sharded-to-all", not {sharding!r}.'
        )


def shard_inplace(
    module: Module, sharding: Any, *, segments: Any = 1, group: Group | None = None
) -> None:
    """Keep only this process's shard of each parameter. The module must do its own communication.

    `sharding` is as for `shard_linear`, or a function of a parameter's path and value that gives an
    axis, a pair of an axis and segments, or None to keep it whole.

    >>> layer = nn.Linear(8, 32)
    >>> nn.distributed.shard_inplace(layer, "all-to-sharded")
    >>> layer.weight.shape == (32 // mx.distributed.init().size(), 8)
    True
    """
    _check(sharding)
    rule = sharding if callable(sharding) else _LAYERS[sharding][0]._rule(segments)
    module.update(sharded.shards(module.parameters(), rule, group or distributed.init()))


def shard_linear(
    module: Module, sharding: str, *, segments: Any = 1, group: Group | None = None
) -> Module:
    """A layer with this process's shard of the outputs ("all-to-sharded"), or of the inputs.

    A fused weight has `segments`, which are each sharded: their number, or where they begin, as
    positions or as fractions.

    The other `sharding` is "sharded-to-all". One of each in a row, with only element-wise work in
    between, communicate once.

    >>> expand = nn.distributed.shard_linear(nn.Linear(8, 32), "all-to-sharded")
    >>> shrink = nn.distributed.shard_linear(nn.Linear(32, 8), "sharded-to-all")
    >>> shrink(nn.relu(expand(mx.ones((2, 8))))).shape
    (2, 8)
    """
    _check(sharding)
    group = group or distributed.init()
    if group.size() == 1:
        return copy.copy(module)
    plain, packed = _LAYERS[sharding]
    convert = (
        packed.from_quantized_linear if isinstance(module, QuantizedLinear) else plain.from_linear
    )
    layer: Module = convert(module, segments=segments, group=group)
    return layer


class FullyShardedModule(Module):
    """`module`, of whose parameters each process keeps only a share of the first axis.

    A call gathers them, in `compute_dtype` if that is given. Its gradient gives each process the
    mean over the group for its own share.
    """

    def __init__(
        self, module: Module, group: Group | None = None, compute_dtype: Dtype | None = None
    ) -> None:
        super().__init__()
        self.module, self._group, self._dtype = module, group or distributed.init(), compute_dtype
        module.update(sharded.shards(_own_parameters(module), lambda *_: 0, self._group))

    def _extra_repr(self) -> str:
        return f"num_sharded_params={len(leaves(_own_parameters(self.module)))}"

    def _gathered(self, share: array) -> array:
        group, floats = self._group, share.dtype.kind == "f"
        gather = custom_function(
            lambda a: distributed.all_gather(
                a.astype(self._dtype) if self._dtype and floats else a, group=group
            )
        )
        gather.vjp(
            lambda a, g, _: distributed.sum_scatter(g.astype(a.dtype), group=group) / group.size()
        )
        whole: array = gather(share)
        return whole

    def _with_all(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        shares = _own_parameters(self.module)
        self.module.update(tree_map(self._gathered, shares))
        try:
            return function(*args, **kwargs)
        finally:
            self.module.update(shares)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_all(self.module, *args, **kwargs)

    def as_linear(self, *args: Any, **kwargs: Any) -> Any:
        """The `as_linear` of a wrapped embedding."""
        return self._with_all(self.module.as_linear, *args, **kwargs)


def _own_parameters(module: Module) -> dict[str, Any]:
    """Those that no wrapper inside the module has sharded already."""
    return module.filter_and_map(
        lambda owner, key, value: (
            Module.valid_parameter_filter(owner, key, value)
            and not isinstance(value, FullyShardedModule)
        )
    )


def fully_shard(
    module: Module, *, group: Group | None = None, compute_dtype: Dtype | None = None
) -> Module:
    """A `FullyShardedModule`, or `module` itself where there is nothing to share.

    Wrap each block and then the model, so that one block's parameters are whole at a time.

    >>> blocks = [nn.fully_shard(nn.Linear(8, 8)) for _ in range(2)]
    >>> nn.fully_shard(nn.Sequential(*blocks))(mx.ones((2, 8))).shape
    (2, 8)
    """
    group = group or distributed.init()
    nothing = group.size() == 1 or not leaves(_own_parameters(module))
    if nothing or isinstance(module, FullyShardedModule):
        return module
    return FullyShardedModule(module, group, compute_dtype)


def _buckets(arrays: list[array], limit: int) -> list[list[int]]:
    """The positions of the arrays, in runs of one dtype that end once they have `limit` bytes."""
    buckets: list[list[int]] = []
    filling: dict[Dtype, tuple[list[int], int]] = {}
    for position, a in enumerate(arrays):
        bucket, size = filling.get(a.dtype, ([], 0))
        if not bucket or size >= limit:
            bucket, size = [], 0
            buckets.append(bucket)
        bucket.append(position)
        filling[a.dtype] = bucket, size + a.nbytes
    return buckets


def average_gradients(
    gradients: Any,
    group: Group | None = None,
    all_reduce_size: int = 32 * 1024**2,
    communication_stream: Any = None,
) -> Any:
    """The mean of every process's gradients. They travel in buckets of `all_reduce_size` bytes.

    Call it in every process, between the gradient and the optimizer's update. In a group of one it
    changes nothing.

    >>> nn.average_gradients({"bias": mx.ones(2)})
    {'bias': array([1, 1], dtype=float32)}
    """
    group, arrays = group or distributed.init(), leaves(gradients)
    if group.size() == 1:
        return with_leaves(gradients, map(array, arrays))
    total = functools.partial(distributed.all_sum, group=group, stream=communication_stream)
    means = {}
    for bucket in _buckets(arrays, operator.index(all_reduce_size)):
        flat = [m.flatten(arrays[i]) for i in bucket]
        summed = total(m.concatenate(flat) if len(flat) > 1 else flat[0])
        parts = m.split(summed, list(itertools.accumulate(a.size for a in flat[:-1])))
        # Divided last, a mean fuses with the optimizer's update.
        for i, part in zip(bucket, parts, strict=True):
            means[i] = part.reshape(arrays[i].shape) / group.size()
    return with_leaves(gradients, [means[i] for i in range(len(arrays))])


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: Group | None = None
) -> tuple[Any, array]:
    """`optimizers.clip_grad_norm` for gradients of which each process has a shard."""
    return clipped(gradients, max_norm, lambda squares: distributed.all_sum(squares, group=group))
