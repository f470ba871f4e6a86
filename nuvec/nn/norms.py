"""Normalization layers. Channels are the last axis, and statistics have at least 32 bits."""

from nuvec import ops as m
from nuvec.core.dtype import Dtype, at_least_float, promote
from nuvec.frontend.array import array
from nuvec.nn.module import Module
from nuvec.ops.common import Dims
from nuvec.ops.norms import layer_norm, rms_norm
from nuvec.ops.polymorphic import remembered
from nuvec.ops.reduce import widened


@remembered
def _standardized(x: array, axes: Dims, eps: float) -> array:
    wide = widened(x)
    return _by_statistics(wide, m.mean(wide, axes, True), m.var(wide, axes, True), eps)


@remembered
def _by_statistics(x: array, mean: array, var: array, eps: float) -> array:
    return (widened(x) - mean) * m.rsqrt(widened(var) + eps)


@remembered
def _scaled(standardized: array, weight: array, bias: array, channels: Dims, dtype: Dtype) -> array:
    result: array = weight.reshape(channels) * standardized + bias.reshape(channels)
    return result.astype(promote(dtype, promote(weight.dtype, bias.dtype)))


@remembered
def _running(kept: array, value: array, momentum: float) -> array:
    """In 16 bits the steps would be rounded away well before it had arrived."""
    wide = widened(kept)
    moved: array = (1 - momentum) * wide + momentum * m.stop_gradient(value)
    return moved.astype(wide.dtype)


class _Norm(Module):
    """A norm over `dims` channels, with an optional scale and shift."""

    def __init__(self, dims: int, eps: float, weight: bool, bias: bool) -> None:
        super().__init__()
        if not eps >= 0:
            raise ValueError(f"[{type(self).__name__}] eps={eps} is not zero or positive.")
        self.dims, self.eps = dims, eps
        if weight:
            self.weight = m.ones(dims)
        if bias:
            self.bias = m.zeros(dims)

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def _check_channels(self, x: array) -> None:
        """Parameters of one channel would broadcast over any number."""
        held = self.get("weight", self.get("running_mean"))
        if held is not None and held.shape[-1:] != x.shape[-1:]:
            raise ValueError(
                f"[{type(self).__name__}] It has {held.size} channels, but the input is {x.shape}. "
                "Channels must be the last axis."
            )

    def _affine(self, standardized: array, x: array, channels: Dims = (-1,)) -> array:
        if "weight" not in self:
            return standardized.astype(at_least_float(x.dtype))
        return _scaled(standardized, self.weight, self.bias, channels, x.dtype)


class RMSNorm(_Norm):
    """Divides by the root mean square over the last axis, and scales by `weight`.

    The input and the output are (..., dims), and `weight` is (dims,). `eps` is added to the mean
    square.

    >>> nn.RMSNorm(2)(mx.array([1.0, 7.0])).round(3)
    array([0.2, 1.4], dtype=float32)
    """

    def __init__(self, dims: int, eps: float = 1e-5) -> None:
        super().__init__(dims, eps, True, False)

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}"

    def __call__(self, x: array) -> array:
        return rms_norm(x, self["weight"], self.eps)


class LayerNorm(_Norm):
    """Standardizes over the last axis.

    The input and the output are (..., dims). `eps` is added to the variance. With `affine` a
    `weight` of (dims,) scales the result, and with `bias` too, a `bias` of that shape shifts it.

    >>> nn.LayerNorm(2)(mx.array([[1.0, 5.0]])).round(3)
    array([[-1, 1]], dtype=float32)
    """

    def __init__(
        self, dims: int, eps: float = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__(dims, eps, affine, affine and bias)

    def __call__(self, x: array) -> array:
        return layer_norm(x, self.get("weight"), self.get("bias"), self.eps)


class InstanceNorm(_Norm):
    """Standardizes each channel of each example over the axes in between.

    The input and the output are (batch, ..., dims). With `affine` it has a `weight` and a `bias` of
    (dims,).

    >>> nn.InstanceNorm(1)(mx.array([[[1.0], [5.0]]])).round(3).tolist()
    [[[-1.0], [1.0]]]
    """

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(dims, eps, affine, affine)

    def __call__(self, x: array) -> array:
        if x.ndim < 3:
            raise ValueError(
                f"[InstanceNorm] Needs (batch, ..., channels) with 3 axes or more, not {x.shape}."
            )
        self._check_channels(x)
        return self._affine(_standardized(x, (*range(1, x.ndim - 1),), self.eps), x)


class GroupNorm(_Norm):
    """Standardizes each example within groups of channels.

    A group's channels are neighbours if `pytorch_compatible`, and otherwise `num_groups` apart.

    The input and the output are (batch, ..., dims). With `affine` it has a `weight` and a `bias` of
    (dims,).

    >>> x = mx.array([[0.0, 2.0, 10.0, 30.0]])
    >>> nn.GroupNorm(2, 4, pytorch_compatible=True)(x).round(3)
    array([[-1, 1, -1, 1]], dtype=float32)
    >>> nn.GroupNorm(2, 4)(x).round(3)
    array([[-1, -1, 1, 1]], dtype=float32)
    """

    def __init__(
        self,
        num_groups: int,
        dims: int,
        eps: float = 1e-5,
        affine: bool = True,
        pytorch_compatible: bool = False,
    ) -> None:
        if num_groups <= 0 or dims % num_groups:
            raise ValueError(f"[GroupNorm] {dims} channels do not split into {num_groups} groups.")
        super().__init__(dims, eps, affine, affine)
        self.num_groups, self.pytorch_compatible = num_groups, pytorch_compatible

    def _extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {super()._extra_repr()}, "
            f"pytorch_compatible={self.pytorch_compatible}"
        )

    def __call__(self, x: array) -> array:
        self._check_channels(x)
        groups, size = self.num_groups, x.shape[-1] // self.num_groups
        channels, axis = ((groups, size), 3) if self.pytorch_compatible else ((size, groups), 2)
        grouped = x.reshape(len(x), -1, *channels)
        return self._affine(_standardized(grouped, (1, axis), self.eps), x, channels).reshape(
            x.shape
        )


class BatchNorm(_Norm):
    """Standardizes each channel over the batch; outside training, by its running statistics.

    The input and the output are (batch, ..., num_features). The parameters are all (num_features,):
    `weight` and `bias` if `affine`, and the frozen `running_mean` and `running_var` if
    `track_running_stats`. Each call in training moves those two towards the batch's by the share
    `momentum`, and leaves them in at least float32. So a compiled step must list the module's
    state.

    >>> norm = nn.BatchNorm(1)
    >>> norm(mx.array([[8.0], [12.0]])).round(3).tolist()
    [[-1.0], [1.0]]
    >>> norm.running_mean
    array([1], dtype=float32)
    """

    _STATISTICS = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, affine)
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean, self.running_var = m.zeros(num_features), m.ones(num_features)

    @property
    def _no_grad(self) -> set[str]:
        # The running statistics stay frozen, whoever unfreezes the model.
        self._frozen.update(self._STATISTICS)
        return self._frozen

    @_no_grad.setter
    def _no_grad(self, names: set[str]) -> None:
        self._frozen: set[str] = names

    def _extra_repr(self) -> str:
        return (
            f"{self.dims}, eps={self.eps}, momentum={self.momentum}, affine={'weight' in self}, "
            f"track_running_stats={self.track_running_stats}"
        )

    def __call__(self, x: array) -> array:
        if x.ndim < 2:
            raise ValueError(f"[BatchNorm] Needs at least 2 axes, but the shape is {x.shape}.")
        self._check_channels(x)
        training, tracks = self.training, self.track_running_stats
        if tracks and not training:
            return self._affine(_by_statistics(x, self.running_mean, self.running_var, self.eps), x)
        wide, axes, count = widened(x), (*range(x.ndim - 1),), x.size // x.shape[-1]
        if count < 2 and training:
            raise ValueError(
                f"[BatchNorm] Training needs several values per channel, not shape {x.shape}."
            )
        mean, var = m.mean(wide, axes), m.var(wide, axes)
        if tracks:
            unbiased = var * (count / (count - 1))
            for name, value in zip(self._STATISTICS, (mean, unbiased), strict=True):
                self[name] = _running(self[name], value, self.momentum)
        return self._affine(_by_statistics(wide, mean, var, self.eps), x)
