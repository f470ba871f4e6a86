"""Stochastic gradient descent and the Adam family."""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.ops.reduce import widened
from nuvec.optimizers.optimizer import Optimizer, Schedule, State


class SGD(Optimizer):
    """Steps along the gradient or, with `momentum`, along its decaying sum "v"."""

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
        direction = gradient + self.weight_decay * parameter if self.weight_decay else gradient
        if self.momentum > 0:
            damped = (1 - self.dampening) * direction if self.dampening else direction
            v = state["v"] = self.momentum * state["v"] + damped
            direction = direction + self.momentum * v if self.nesterov else v
        return parameter - self.learning_rate.astype(gradient.dtype) * direction


class Adam(Optimizer):
    """Steps along the gradient's running mean "m", over the root of its running square "v"."""

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"[Adam] betas={betas} must be two numbers in [0, 1).")
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        self.betas, self.eps, self.bias_correction = list(betas), eps, bias_correction
        self._corrected: tuple[array, array, array] | None = None

    def init_single(self, parameter: array, state: State) -> None:
        state["m"], state["v"] = m.zeros_like(parameter), m.zeros_like(parameter)

    def _corrections(self) -> tuple[array, array]:
        """The factors of the two moments, computed once per step."""
        if self._corrected is None or self._corrected[0] is not self.step:
            first, second = (1 - beta**self.step for beta in self.betas)
            self._corrected = self.step, self.learning_rate / first, m.rsqrt(second)
        return self._corrected[1:]

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        # In float32, since eps and small squares are zero in float16.
        (first, second), wide = self.betas, widened(gradient)
        mean = first * widened(state["m"]) + (1 - first) * wide
        square = second * widened(state["v"]) + (1 - second) * m.square(wide)
        state["m"], state["v"] = mean.astype(state["m"].dtype), square.astype(state["v"].dtype)
        rate, root = self.learning_rate, m.sqrt(square)
        if self.bias_correction:
            rate, factor = self._corrections()
            root = root * factor
        return (parameter - rate * mean / (root + self.eps)).astype(gradient.dtype)


class AdamW(Adam):
    """Adam, after shrinking each parameter by learning_rate * weight_decay."""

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
        # Written per element, the factor fuses; on its own it would be a kernel per parameter.
        rate = m.broadcast_to(self.learning_rate, parameter.shape)
        return super().apply_single(gradient, parameter * (1 - rate * self.weight_decay), state)
