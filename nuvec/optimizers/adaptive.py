"""Optimizers that scale each element's step by the history of its gradient."""

from collections.abc import Sequence

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.nn.clipping import squared_size
from nuvec.ops.reduce import widened
from nuvec.optimizers.descent import Adam
from nuvec.optimizers.optimizer import (
    Optimizer,
    Schedule,
    State,
    averaged_square,
    rounded,
    squares_of,
    zero_squares,
)


def _averaged(state: State, name: str, decay: float | array, value: array) -> array:
    """Move a running mean towards `value`. It is computed in float32, and kept in its own dtype."""
    mean = decay * widened(state[name]) + (1 - decay) * value
    state[name] = mean.astype(state[name].dtype)
    return mean


class _Scaled(Optimizer):
    """Steps by the learning rate times `_direction`, from moments that start at zero."""

    _MEANS, _SQUARES = "", "v"

    def __init__(self, learning_rate: float | array | Schedule, **settings: float) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)
        for name, value in settings.items():
            if value < 0:
                raise ValueError(f"[{type(self).__name__}] {name}={value} is negative.")

    def _direction(self, gradient: array, parameter: array, state: State) -> array:
        raise NotImplementedError

    def init_single(self, parameter: array, state: State) -> None:
        state.update({name: m.zeros_like(parameter) for name in self._MEANS})
        state.update({name: zero_squares(parameter) for name in self._SQUARES})

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        direction = self._direction(widened(gradient), widened(parameter), state)
        return rounded(parameter - self._rate(gradient.dtype) * direction, gradient, parameter)


class RMSprop(_Scaled):
    """Divides the gradient by the root of its running square "v".

    v = alpha * v + (1 - alpha) * g², and p loses rate * g / (sqrt(v) + eps).

    >>> optimizer = optimizers.RMSprop(0.1, alpha=0.75)
    >>> optimizer.apply_gradients({"p": mx.array(8.0)}, {"p": mx.array(0.0)})
    {'p': array(-0.2, dtype=float32)}
    """

    def __init__(
        self, learning_rate: float | array | Schedule, alpha: float = 0.99, eps: float = 1e-8
    ) -> None:
        super().__init__(learning_rate, alpha=alpha, eps=eps)
        self.alpha, self.eps = alpha, eps

    def _direction(self, gradient: array, parameter: array, state: State) -> array:
        square = averaged_square(state, "v", self.alpha, squared_size(gradient))
        return gradient / (m.sqrt(square) + self.eps)


class Adagrad(_Scaled):
    """Divides the gradient by the root of the sum "v" of its squares.

    v = v + g², and p loses rate * g / (sqrt(v) + eps).

    >>> optimizers.Adagrad(0.1).apply_gradients({"p": mx.array(8.0)}, {"p": mx.array(0.0)})
    {'p': array(-0.1, dtype=float32)}
    """

    def __init__(self, learning_rate: float | array | Schedule, eps: float = 1e-8) -> None:
        super().__init__(learning_rate, eps=eps)
        self.eps = eps

    def _direction(self, gradient: array, parameter: array, state: State) -> array:
        total = state["v"] = squares_of(state, "v") + squared_size(gradient)
        return gradient / (m.sqrt(total) + self.eps)


class AdaDelta(_Scaled):
    """Scales the gradient by the root of its steps' running square "u" over its own, "v".

    p loses rate * g * sqrt((u + eps) / (v + eps)). A step keeps the share `rho` of u and v.

    >>> optimizer = optimizers.AdaDelta(1.0, rho=0.0, eps=9.0)
    >>> optimizer.apply_gradients({"p": mx.array(4.0)}, {"p": mx.array(0.0)})
    {'p': array(-2.4, dtype=float32)}
    """

    _SQUARES = "vu"

    def __init__(
        self, learning_rate: float | array | Schedule, rho: float = 0.9, eps: float = 1e-6
    ) -> None:
        super().__init__(learning_rate, rho=rho, eps=eps)
        self.rho, self.eps = rho, eps

    def _direction(self, gradient: array, parameter: array, state: State) -> array:
        square = averaged_square(state, "v", self.rho, squared_size(gradient))
        step = m.sqrt((squares_of(state, "u") + self.eps) / (square + self.eps)) * gradient
        averaged_square(state, "u", self.rho, squared_size(step))
        return step


class Lion(_Scaled):
    """Steps by the sign of a blend of the gradient and its running mean "m".

    p loses the rate times that sign plus weight_decay * p. `betas` are the shares of m in the
    blend, and in the next m. Every step has the full size, so it needs a lower rate than Adam.

    >>> optimizers.Lion(0.1).apply_gradients({"p": mx.array(8.0)}, {"p": mx.array(0.0)})
    {'p': array(-0.1, dtype=float32)}
    """

    _MEANS, _SQUARES = "m", ""

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        betas: Sequence[float] = (0.9, 0.99),
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, beta1=betas[0], beta2=betas[1])
        self.betas, self.weight_decay = list(betas), weight_decay

    def _direction(self, gradient: array, parameter: array, state: State) -> array:
        sign = m.sign(self.betas[0] * widened(state["m"]) + (1 - self.betas[0]) * gradient)
        _averaged(state, "m", self.betas[1], gradient)
        return sign + self.weight_decay * parameter if self.weight_decay else sign


class Muon(_Scaled):
    """Momentum "v" whose matrices are made nearly orthogonal by Newton-Schulz steps.

    It is meant for the weights of hidden layers; give the rest to another optimizer through
    `MultiOptimizer`. Axes after the first count as one, and a vector gets plain momentum. First g
    gains weight_decay * p, and `ns_steps` is the number of iterations.

    >>> hidden = lambda path, a: a.ndim == 2 and "embed" not in path
    >>> both = optimizers.MultiOptimizer([optimizers.Muon(0.02), optimizers.Adam(1e-3)], [hidden])
    >>> both.init(nn.Linear(3, 2).parameters())
    >>> ["weight" in state for state in both.state["states"]]
    [True, False]
    """

    _MEANS, _SQUARES = "v", ""

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
        nesterov: bool = True,
        ns_steps: int = 5,
    ) -> None:
        super().__init__(learning_rate, momentum=momentum, ns_steps=ns_steps)
        self.momentum, self.weight_decay = momentum, weight_decay
        self.nesterov, self.ns_steps = nesterov, ns_steps

    def _direction(self, gradient: array, parameter: array, state: State) -> array:
        gradient = gradient + self.weight_decay * parameter
        step = _averaged(state, "v", self.momentum, gradient)
        if self.nesterov:
            step = self.momentum * step + (1 - self.momentum) * gradient
        if step.ndim < 2:
            return step
        x = m.flatten(step, 1)
        rows, columns = x.shape
        x = (x.T if rows > columns else x) / (m.sqrt(m.sum(squared_size(x))) + 1e-7)
        for _ in range(self.ns_steps):
            # The quintic of Jordan et al., which takes singular values to about 1.
            gram = x @ m.conj(x).T if x.dtype.kind == "c" else x @ x.T
            x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.775 * gram) @ x
        return (x.T if rows > columns else x).reshape(step.shape) * max(1, rows / columns) ** 0.5


class Adamax(Adam):
    """Adam with a decaying maximum "v" of the gradient's size, and no bias correction.

    v = max(betas[1] * v, |g|), and p loses rate * m / (v + eps).

    >>> optimizers.Adamax(1.0).apply_gradients({"p": mx.array(8.0)}, {"p": mx.array(0.0)})
    {'p': array(-0.1, dtype=float32)}
    """

    def __init__(
        self,
        learning_rate: float | array | Schedule,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate, betas, eps)

    def _step(self, gradient: array, state: State) -> array:
        mean = _averaged(state, "m", self.betas[0], widened(gradient))
        size = state["v"] = m.maximum(self.betas[1] * squares_of(state, "v"), m.abs(gradient))
        return self._rate(gradient.dtype) * mean / (size + self.eps)


def _rms(x: array) -> array:
    return m.sqrt(m.mean(squared_size(x)))


class Adafactor(Optimizer):
    """Adam with a matrix's running square kept only by rows and by columns (Shazeer and Stern).

    With `relative_step` the rate is min(0.01, 1 / sqrt(step)), and `learning_rate` is not used.

    Args:
        eps: What is added to each square, and the least size that `scale_parameter` assumes.
        clip_threshold: The largest root mean square of a step, before the rate.
        decay_rate: A step keeps the share 1 - step^decay_rate of the running square.
        beta_1: If given, steps go through a running mean that keeps this share.
        scale_parameter: Whether the rate is multiplied by the parameter's root mean square.
        warmup_init: With `relative_step`, puts 1e-6 * step in the place of 0.01.

    >>> optimizer = optimizers.Adafactor()
    >>> optimizer.init({"p": mx.zeros((30, 20))})
    >>> [a.shape for a in optimizer.state["p"].values()]
    [(30,), (20,)]
    """

    def __init__(
        self,
        learning_rate: float | array | Schedule | None = None,
        eps: Sequence[float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta_1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        super().__init__()
        if learning_rate is not None:
            self._maybe_schedule("learning_rate", learning_rate)
        elif not relative_step:
            raise ValueError("[Adafactor] Without relative_step it needs a learning rate.")
        self.eps, self.clip_threshold, self.decay_rate = eps, clip_threshold, decay_rate
        self.beta_1, self.weight_decay, self.warmup_init = beta_1, weight_decay, warmup_init
        self.scale_parameter, self.relative_step = scale_parameter, relative_step

    def init_single(self, parameter: array, state: State) -> None:
        shape, shapes = parameter.shape, {"exp_avg_sq": parameter.shape}
        if len(shape) >= 2:
            shapes = {"exp_avg_sq_row": shape[:-1], "exp_avg_sq_col": shape[:-2] + shape[-1:]}
        state.update({name: zero_squares(parameter, size) for name, size in shapes.items()})
        if self.beta_1 is not None:
            state["exp_avg"] = m.zeros_like(parameter)

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        wide, count = widened(gradient), self.step * 1.0
        decay, square = 1 - count**self.decay_rate, squared_size(wide) + self.eps[0]
        if wide.ndim >= 2:
            rows = averaged_square(state, "exp_avg_sq_row", decay, m.mean(square, -1))
            columns = averaged_square(state, "exp_avg_sq_col", decay, m.mean(square, -2))
            shares = rows / m.mean(rows, -1, True)
            step = wide * m.rsqrt(shares)[..., None] * m.rsqrt(columns)[..., None, :]
        else:
            step = wide * m.rsqrt(averaged_square(state, "exp_avg_sq", decay, square))
        if self.relative_step:
            rate = m.minimum(1e-6 * count if self.warmup_init else 1e-2, m.rsqrt(count))
        else:
            rate = self._rate(gradient.dtype)
        if self.scale_parameter:
            rate = rate * m.maximum(self.eps[1], _rms(parameter))
        step = rate * step / m.maximum(1.0, _rms(step) / self.clip_threshold)
        if self.beta_1 is not None:
            step = _averaged(state, "exp_avg", self.beta_1, step)
        return rounded(parameter * (1 - self.weight_decay * rate) - step, gradient, parameter)
