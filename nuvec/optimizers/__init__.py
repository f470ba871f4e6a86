"""Optimizers and schedules: `optimizer.update(model, gradients)` takes one step.

A `learning_rate` is a number, or a schedule: a function of the number of updates so far, which it
gets as an int64 array. The formulas below write p for a parameter, g for its gradient, and "m" or
"v" for entries of its state, which start at zero.

>>> model, optimizer = nn.Linear(2, 1), optimizers.SGD(learning_rate=0.25)
>>> loss_of = lambda x: (model(x) - 3).square().sum()
>>> for _ in range(20):
...     loss, gradients = nn.value_and_grad(model, loss_of)(mx.zeros(2))
...     optimizer.update(model, gradients)
...     mx.eval(model.state, optimizer.state)
>>> model.bias.round(3)
array([3], dtype=float32)
"""

from nuvec.optimizers.adaptive import AdaDelta, Adafactor, Adagrad, Adamax, Lion, Muon, RMSprop
from nuvec.optimizers.descent import SGD, Adam, AdamW
from nuvec.optimizers.multiple import MultiOptimizer
from nuvec.optimizers.optimizer import Optimizer, clip_grad_norm
from nuvec.optimizers.schedules import (
    cosine_decay,
    exponential_decay,
    join_schedules,
    linear_schedule,
    step_decay,
)

__all__ = [
    "AdaDelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Lion", "MultiOptimizer", "Muon",
    "Optimizer", "RMSprop", "SGD", "clip_grad_norm", "cosine_decay", "exponential_decay",
    "join_schedules", "linear_schedule", "step_decay",
]  # fmt: skip
