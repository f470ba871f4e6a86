"""Stochastic gradient descent and the Adam family."""

from collections.abc import Sequence
from typing import Any

from nuvec import ops as m
from nuvec.core.dtype import Dtype
from nuvec.frontend.array import array
from nuvec.nn.clipping import squared_size
from nuvec.ops.polymorphic import remembered
from nuvec.ops.reduce import widened
from nuvec.optimizers.optimizer import (
    Optimizer,
    Schedule,
    State,
    averaged_square,
    rounded,
    squares_dtype,
    zero_squares,
)


class SGD(Optimizer):
    """Steps along the gradient or, with `momentum`, along its decaying sum "v".

    First g gains weight_decay * p. Then v = momentum * v + (1 - dampening) * g, and p loses the
    rate times v or, with `nesterov`, times g + momentum * v.

    >>> optimizers.SGD(0.5).apply_gradients({"p": mx.array(4.0)}, {"p": mx.array(3.0)})
    {'p': array(1, dtype=float32)}
    """

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("[SGD] Nesterov's method needs a positive momentum and no dampening.")
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.momentum, self.weight_decay = momentum, weight_decay
        self.dampening, self.nesterov = dampening, nesterov

    def init_single(self, parameter: array, state: State) -> None:
        state["v"] = m.zeros_like(parameter)

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        direction = widened(gradient)
        if self.weight_decay:
            direction = direction + self.weight_decay * widened(parameter)
        if self.momentum > 0:
            damped = (1 - self.dampening) * direction if self.dampening else direction
            v = self.momentum * widened(state["v"]) + damped
            state["v"] = rounded(v, gradient, state["v"])
            direction = direction + self.momentum * v if self.nesterov else v
        return rounded(parameter - self._rate(gradient.dtype) * direction, gradient, parameter)


@remembered
def _adam(
    gradient: array,
    mean: array,
    square: array,
    rate: array,
    factor: array | None,
    betas: Sequence[float],
    eps: float,
) -> list[array]:
    """The step, and the two new moments."""
    (first, second), wide = betas, widened(gradient)
    moved = first * widened(mean) + (1 - first) * wide
    kept = moved.astype(mean.dtype)
    square = averaged_square({"v": square}, "v", second, squared_size(wide))
    root = m.sqrt(square) if factor is None else m.sqrt(square) * factor
    return [rate * moved / (root + eps), kept, square]


class Adam(Optimizer):
    """Steps along the gradient's running mean "m", over the root of its running square "v".

    `betas` are the shares of m and v that a step keeps, and p loses rate * m / (sqrt(v) + eps).
    With `bias_correction`, each is first divided by 1 - beta^step, as in the published algorithm.
    It is off by default, which makes the first steps larger.

    >>> g, p = {"p": mx.array(5.0)}, {"p": mx.array(0.0)}
    >>> optimizers.Adam(0.1, bias_correction=True).apply_gradients(g, p)["p"].round(3)
    array(-0.1, dtype=float32)
    >>> optimizers.Adam(0.1).apply_gradients(g, p)["p"].round(3)
    array(-0.316, dtype=float32)
    """

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"[Adam] betas={betas} must be two numbers in [0, 1).")
        self.betas, self.eps, self.bias_correction = list(betas), eps, bias_correction
        self._corrected: tuple[Any, ...] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # After a compiled step they are placeholders, which have no value to save.
        return vars(self) | {"_corrected": None}

    def init_single(self, parameter: array, state: State) -> None:
        state["m"], state["v"] = m.zeros_like(parameter), zero_squares(parameter)

    def _corrections(self, dtype: Dtype) -> tuple[array, array]:
        """The factors of the two moments, computed once per step."""
        known = self._corrected
        if known is None or known[0] is not self.step or known[2].dtype is not dtype:
            first, second = (1 - beta ** self.step.astype(dtype) for beta in self.betas)
            known = self._corrected = self.step, self._rate(dtype) / first, m.rsqrt(second)
        return known[1], known[2]

    def _step(self, gradient: array, state: State) -> array:
        rate, factor = (
            self._corrections(squares_dtype(gradient))
            if self.bias_correction
            else (self._rate(gradient.dtype), None)
        )
        step, state["m"], state["v"] = _adam(
            gradient, state["m"], state["v"], rate, factor, self.betas, self.eps
        )
        return step

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        return rounded(parameter - self._step(gradient, state), gradient, parameter)


@remembered
def _shrunk(parameter: array, rate: array, decay: float) -> array:
    # Written per element, the factor fuses; on its own it would be a kernel per parameter.
    shrunk: array = parameter * (1 - m.broadcast_to(rate, parameter.shape) * decay)
    return shrunk


class AdamW(Adam):
    """Adam, after shrinking each parameter by learning_rate * weight_decay.

    The other arguments are those of `Adam`: note `bias_correction`. It decays every parameter;
    `MultiOptimizer` can spare some.

    >>> optimizer = optimizers.AdamW(0.5, weight_decay=0.5, bias_correction=True)
    >>> optimizer.apply_gradients({"p": mx.array(0.0)}, {"p": mx.array(4.0)})
    {'p': array(3, dtype=float32)}
    """

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate, betas, eps, bias_correction)
        self.weight_decay = weight_decay

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        shrunk = _shrunk(parameter, self._rate(gradient.dtype), self.weight_decay)
        return rounded(shrunk - self._step(gradient, state), gradient, parameter)
