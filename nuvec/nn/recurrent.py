"""Recurrent layers. Each takes (..., length, features), and gives its state after every step."""

import itertools
from collections.abc import Callable

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.nn.activations import tanh
from nuvec.nn.init import initial_weights
from nuvec.nn.module import Module
from nuvec.transforms.control import scan

_LEAST_SCANNED = 8  # Fewer steps are built sooner than a loop and its gradient.


class _Recurrent(Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size

    def _drawn(self, *shape: int) -> array:
        return initial_weights(shape, self.hidden_size, type(self).__name__)

    def _extra_repr(self) -> str:
        inputs = self["Wx" if "Wx" in self else "Wxh"].shape[1]
        biased = "bias" in self or "b" in self
        return f"input_dims={inputs}, hidden_size={self.hidden_size}, bias={biased}"


def _states(
    cell: Callable[..., list[array]],
    x: array,
    weight: array,
    bias: array | None,
    *first: array | None,
) -> list[array]:
    """Each state after every step of `cell(step, *states)`, where a first state may be None."""
    if x.ndim < 2 or not x.shape[-2]:
        raise ValueError(f"[nn] A recurrent layer needs at least one step, not shape {x.shape}.")
    x = m.moveaxis(x, -2, 0)
    steps = x @ weight.T if bias is None else m.addmm(bias, x, weight.T)
    once = cell(steps[0], *first)
    if len(steps) < _LEAST_SCANNED:
        unrolled = itertools.accumulate(steps[1:], lambda s, step: cell(step, *s), initial=once)
        return [m.stack(each, -2) for each in zip(*unrolled, strict=True)]
    # The first states take the shapes and dtypes that a step gives them.
    init = [
        m.zeros_like(like) if a is None else m.broadcast_to(a.astype(like.dtype), like.shape)
        for a, like in zip(first, cell(steps[0], *once), strict=True)
    ]
    _, states = scan(lambda states, step: (after := cell(step, *states), after), init, steps)
    return [m.moveaxis(stacked, 0, -2) for stacked in states]


class RNN(_Recurrent):
    """h = nonlinearity(Wxh @ x + Whh @ h + bias), which is tanh by default.

    It is called with `x` of (..., length, input_size) and an optional first `hidden` of (...,
    hidden_size), and gives every step's h as (..., length, hidden_size). `Wxh` is (hidden_size,
    input_size), `Whh` (hidden_size, hidden_size), and `bias` (hidden_size,).

    >>> nn.RNN(3, 8)(mx.ones((2, 5, 3))).shape
    (2, 5, 8)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Callable[[array], array] | None = None,
    ) -> None:
        super().__init__(hidden_size)
        self.nonlinearity = tanh if nonlinearity is None else nonlinearity
        if not callable(self.nonlinearity):
            raise ValueError(f"[RNN] The nonlinearity {nonlinearity!r} cannot be called.")
        self.Wxh = self._drawn(hidden_size, input_size)
        self.Whh = self._drawn(hidden_size, hidden_size)
        self.bias = self._drawn(hidden_size) if bias else None

    def __call__(self, x: array, hidden: array | None = None) -> array:
        def cell(step: array, hidden: array | None) -> list[array]:
            return [self.nonlinearity(step if hidden is None else step + hidden @ self.Whh.T)]

        return _states(cell, x, self.Wxh, self.bias, hidden)[0]


class GRU(_Recurrent):
    """A gated recurrent unit.

    Its weights hold the reset gate, the update gate and the new state.

    It is called as an `RNN` is. `Wx` is (3 * hidden_size, input_size), `Wh` (3 * hidden_size,
    hidden_size), and `b` (3 * hidden_size,). `bhn` of (hidden_size,) is the part of the new state's
    bias that the reset gate scales.

    >>> gru, x = nn.GRU(3, 8), mx.ones((2, 5, 3))
    >>> gru(x, hidden=gru(x)[:, -1]).shape  # goes on from the last state
    (2, 5, 8)
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(hidden_size)
        self.Wx = self._drawn(3 * hidden_size, input_size)
        self.Wh = self._drawn(3 * hidden_size, hidden_size)
        self.b = self._drawn(3 * hidden_size) if bias else None
        self.bhn = self._drawn(hidden_size) if bias else None

    def __call__(self, x: array, hidden: array | None = None) -> array:
        def cell(step: array, hidden: array | None) -> list[array]:
            hidden = m.zeros(self.hidden_size, step.dtype) if hidden is None else hidden
            given, kept = m.split(step, 3, -1), m.split(hidden @ self.Wh.T, 3, -1)
            reset, update = (m.sigmoid(given[i] + kept[i]) for i in (0, 1))
            new = m.tanh(given[2] + reset * (kept[2] if self.bhn is None else kept[2] + self.bhn))
            return [(1 - update) * new + update * hidden]

        return _states(cell, x, self.Wx, self.b, hidden)[0]


class LSTM(_Recurrent):
    """Gives hidden states and cells. Its weights hold the input, forget, new and output gates.

    It is called with `x` of (..., length, input_size), and an optional first `hidden` and `cell` of
    (..., hidden_size). Both results are (..., length, hidden_size). `Wx` is (4 * hidden_size,
    input_size), `Wh` (4 * hidden_size, hidden_size), and `bias` (4 * hidden_size,).

    >>> hidden, cell = nn.LSTM(3, 8)(mx.ones((2, 5, 3)))
    >>> hidden.shape, cell[:, -1].shape
    ((2, 5, 8), (2, 8))
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(hidden_size)
        self.Wx = self._drawn(4 * hidden_size, input_size)
        self.Wh = self._drawn(4 * hidden_size, hidden_size)
        self.bias = self._drawn(4 * hidden_size) if bias else None

    def __call__(
        self, x: array, hidden: array | None = None, cell: array | None = None
    ) -> tuple[array, array]:
        def advance(step: array, hidden: array | None, cell: array | None) -> list[array]:
            admit, keep, new, show = m.split(
                step if hidden is None else step + hidden @ self.Wh.T, 4, -1
            )
            added = m.sigmoid(admit) * m.tanh(new)
            cell = added if cell is None else m.sigmoid(keep) * cell + added
            return [m.sigmoid(show) * m.tanh(cell), cell]

        states, cells = _states(advance, x, self.Wx, self.bias, hidden, cell)
        return states, cells
