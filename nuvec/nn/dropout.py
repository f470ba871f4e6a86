"""Layers that drop elements or channels at random in training."""

from nuvec.frontend.array import array
from nuvec.nn.module import Module
from nuvec.ops import random
from nuvec.ops.reduce import in_float32


@in_float32
def _scaled(kept: array, x: array, factor: float) -> array:
    return kept * x * factor


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).

    It takes any shape, has no parameters, and draws from the global random state.

    >>> dropout = nn.Dropout(0.5)
    >>> sorted(set(dropout(mx.ones(100)).tolist()))
    [0.0, 2.0]
    >>> dropout.eval()(mx.ones(3))
    array([1, 1, 1], dtype=float32)
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"[Dropout] The probability {p} is not in [0, 1).")
        self._keep = 1 - p

    def _extra_repr(self) -> str:
        return f"p={1 - self._keep:g}"

    def _drawn(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def __call__(self, x: array) -> array:
        shape = self._drawn(x.shape)
        if self._keep == 1 or not self.training:
            return array(x)
        return _scaled(random.bernoulli(self._keep, shape), x, 1 / self._keep)


def _channels(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    if len(shape) not in (rank + 1, rank + 2):
        raise ValueError(
            f"[Dropout{rank}d] Needs {rank + 1} or {rank + 2} axes, not shape {shape}."
        )
    return (*shape[: -rank - 1], *[1] * rank, shape[-1])


class Dropout2d(Dropout):
    """`Dropout` of whole channels, which are the last axis of images.

    The input is (batch, height, width, channels), or the same without a batch.
    """

    def _drawn(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return _channels(shape, 2)


class Dropout3d(Dropout):
    """`Dropout` of whole channels, which are the last axis of volumes.

    The input is (batch, depth, height, width, channels), or the same without a batch.
    """

    def _drawn(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return _channels(shape, 3)
