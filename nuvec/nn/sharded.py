"""Linear layers of which each process holds a share of the outputs, or of the inputs."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from nuvec import distributed
from nuvec import ops as m
from nuvec.base.trees import tree_map_with_path
from nuvec.distributed import Group
from nuvec.frontend.array import array
from nuvec.nn.init import initial_weights
from nuvec.nn.module import Module
from nuvec.nn.quantized import Packed
from nuvec.transforms.custom import custom_function

Rule = Callable[[str, array], Any]


def sum_gradients(group: Group) -> Callable[[array], array]:
    """The identity, with a gradient that is summed over the group."""
    if group.size() == 1:
        return lambda x: x
    identity = custom_function(lambda x: x)
    identity.vjp(lambda x, g, _: distributed.all_sum(g, group=group))
    return identity


def shards(parameters: Any, rule: Rule, group: Group) -> Any:
    """This process's share of each parameter, in memory of its own."""

    def share(path: str, a: array) -> array:
        found = rule(path, a)
        if found is None or group.size() == 1:
            return a
        axis, segments = found if isinstance(found, tuple) else (found, 1)
        if not isinstance(segments, int):
            segments = [n if isinstance(n, int) else int(n * a.shape[axis]) for n in segments]
        parts = m.split(a, segments, axis) if a.ndim else []
        if not parts or any(part.shape[axis] % group.size() for part in parts):
            raise ValueError(
                f"[shard] {group.size()} processes cannot share axis {axis} of {path!r}, which "
                f"has shape {a.shape}, in the segments {segments}."
            )
        own = [m.split(part, group.size(), axis)[group.rank()] for part in parts]
        return m.concatenate(own, axis) if len(own) > 1 else m.copy(own[0])

    return tree_map_with_path(share, parameters)


class _Sharded(Module):
    _by_outputs: ClassVar[bool]

    def _share(self, input_dims: int, output_dims: int, group: Group | None) -> tuple[int, int]:
        """Join the group, and give the shape of this process's weight."""
        self.group = group or distributed.init()
        size, shared = self.group.size(), output_dims if self._by_outputs else input_dims
        if shared % size:
            raise ValueError(
                f"[{type(self).__name__}] {size} processes cannot share {shared} features."
            )
        return (shared // size, input_dims) if self._by_outputs else (output_dims, shared // size)

    @classmethod
    def _rule(cls, segments: Any) -> Rule:
        def rule(path: str, a: array) -> Any:
            if path.rpartition(".")[2] == "bias":
                return (-1, segments) if cls._by_outputs else None
            return max(a.ndim - 2, 0) if cls._by_outputs else -1, segments

        return rule

    def _take_from(self, layer: Module, segments: Any) -> Self:
        return self.update(shards(layer.parameters(), self._rule(segments), self.group))

    def _sizes(self, outputs: int, inputs: int) -> str:
        size = self.group.size()
        outputs, inputs = (outputs * size, inputs) if self._by_outputs else (outputs, inputs * size)
        return f"input_dims={inputs}, output_dims={outputs}, bias={'bias' in self}"

    def __call__(self, x: array) -> array:
        y: array
        if self._by_outputs:
            y = self._times(sum_gradients(self.group)(x))
        else:
            y = distributed.all_sum(self._times(x), group=self.group)
        return y + self["bias"] if "bias" in self else y


class _Dense(_Sharded):
    def __init__(
        self, input_dims: int, output_dims: int, bias: bool = True, group: Group | None = None
    ) -> None:
        super().__init__()
        shape = self._share(input_dims, output_dims, group)
        self.weight = initial_weights(shape, input_dims, "Linear")
        if bias:
            self.bias = initial_weights(shape[:1], input_dims, "Linear")

    def _extra_repr(self) -> str:
        return self._sizes(*self.weight.shape)

    def _times(self, x: array) -> array:
        y: array = x @ self["weight"].T
        return y

    @classmethod
    def from_linear(
        cls, linear_layer: Module, *, segments: Any = 1, group: Group | None = None
    ) -> Self:
        """This process's shard of a `Linear`. `segments` is as for `shard_linear`."""
        outputs, inputs = linear_layer.weight.shape
        return cls(inputs, outputs, "bias" in linear_layer, group)._take_from(
            linear_layer, segments
        )


class _Quantized(_Sharded, Packed):
    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int = 64,
        bits: int = 4,
        mode: str = "affine",
        group: Group | None = None,
    ) -> None:
        super().__init__(group_size, bits, mode)
        shape = self._share(input_dims, output_dims, group)
        self._pack(initial_weights(shape, input_dims, "Linear"))
        if bias:
            self.bias = m.zeros(shape[0])
        self.freeze()

    def _extra_repr(self) -> str:
        outputs, words = self.weight.shape
        return self._described(self._sizes(outputs, words * 32 // self.bits))

    def unfreeze(self, *args: Any, **kwargs: Any) -> Self:
        """Unfreeze the layers inside this one. Its own parameters stay frozen."""
        return super().unfreeze(*args, **kwargs).freeze(recurse=False)

    @classmethod
    def from_quantized_linear(
        cls, quantized_linear_layer: Module, *, segments: Any = 1, group: Group | None = None
    ) -> Self:
        """This process's shard of a `QuantizedLinear`. `segments` is as for `shard_linear`."""
        layer = quantized_linear_layer
        outputs, inputs = len(layer.weight), layer.weight.shape[1] * 32 // layer.bits
        if not (cls._by_outputs or isinstance(segments, int)):
            # Words and scales have other positions than the inputs, but the same fractions.
            segments = [(n + 0.5) / inputs if isinstance(n, int) else n for n in segments]
        made = cls(
            inputs, outputs, "bias" in layer, layer.group_size, layer.bits, layer.mode, group
        )
        return made._take_from(layer, segments)


class AllToShardedLinear(_Dense):
    """`Linear`, of which each process computes a share of the outputs from the whole input.

    Among n processes it maps (..., input_dims) to (..., output_dims / n), and `weight` is
    (output_dims / n, input_dims).

    >>> nn.AllToShardedLinear(8, 32)(mx.ones((2, 8))).shape  # in a group of one
    (2, 32)
    """

    _by_outputs = True


class ShardedToAllLinear(_Dense):
    """`Linear`, of which each process has a share of the inputs. All get the whole output.

    Among n processes it maps (..., input_dims / n) to (..., output_dims), and `weight` is
    (output_dims, input_dims / n).

    >>> nn.ShardedToAllLinear(32, 8)(mx.ones((2, 32))).shape  # in a group of one
    (2, 8)
    """

    _by_outputs = False


class QuantizedAllToShardedLinear(_Quantized):
    """`AllToShardedLinear` on packed weights, which are frozen."""

    _by_outputs = True


class QuantizedShardedToAllLinear(_Quantized):
    """`ShardedToAllLinear` on packed weights, which are frozen."""

    _by_outputs = False
