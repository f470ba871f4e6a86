"""Learning rates as functions of the step."""

import math
from collections.abc import Sequence
from functools import partial

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.optimizers.optimizer import Schedule


def _check_steps(steps: int, name: str) -> None:
    if steps < 1:
        raise ValueError(f"[{name}] Needs at least one step, not {steps}.")


# Pickles of optimizers hold these four functions' names and arguments.


def _decayed(init: float, decay_rate: float, step_size: int, step: array) -> array:
    return init * decay_rate ** (step // step_size if step_size > 1 else step)


def _cosine(init: float, decay_steps: int, end: float, step: array) -> array:
    turn = math.pi / decay_steps
    return end + (init - end) / 2 * (1 + m.cos(turn * m.minimum(step, decay_steps)))


def _linear(init: float, end: float, steps: int, step: array) -> array:
    return init + m.minimum(step, steps) * ((end - init) / steps)


def _joined(before: Schedule, start: int, after: Schedule, step: array) -> array:
    return m.where(step < start, before(step), after(m.maximum(step, start) - start))


def exponential_decay(init: float, decay_rate: float) -> Schedule:
    """A schedule that gives init * decay_rate^step."""
    return partial(_decayed, init, decay_rate, 1)


def step_decay(init: float, decay_rate: float, step_size: int) -> Schedule:
    """`init`, multiplied by `decay_rate` after every `step_size` steps.

    >>> optimizers.step_decay(8.0, 0.5, step_size=2)(mx.arange(5))
    array([8, 8, 4, 4, 2], dtype=float32)
    """
    _check_steps(step_size, "step_decay")
    return partial(_decayed, init, decay_rate, step_size)


def cosine_decay(init: float, decay_steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine wave from `init` to `end`, which it then keeps.

    >>> optimizers.cosine_decay(1.0, decay_steps=2)(mx.arange(4)).round(3)
    array([1, 0.5, 0, 0], dtype=float32)
    """
    _check_steps(decay_steps, "cosine_decay")
    return partial(_cosine, init, decay_steps, end)


def linear_schedule(init: float, end: float, steps: int) -> Schedule:
    """A line from `init` to `end`, which it then keeps.

    >>> optimizers.linear_schedule(0.0, 1.0, steps=2)(mx.arange(4))
    array([0, 0.5, 1, 1], dtype=float32)
    """
    _check_steps(steps, "linear_schedule")
    return partial(_linear, init, end, steps)


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Each schedule in turn. At a boundary the next takes over, and counts its steps from zero.

    >>> up, down = optimizers.linear_schedule(0.0, 4.0, 2), optimizers.exponential_decay(4.0, 0.5)
    >>> optimizers.join_schedules([up, down], boundaries=[2])(mx.arange(5))
    array([0, 2, 4, 2, 1], dtype=float32)
    """
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            f"[join_schedules] {len(boundaries)} boundaries cannot part {len(schedules)} schedules."
        )
    if not boundaries:
        return schedules[0]
    before = join_schedules(schedules[:-1], boundaries[:-1])
    return partial(_joined, before, boundaries[-1], schedules[-1])
