"""Optimizers and schedules: `optimizer.update(model, gradients)` takes one step."""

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
