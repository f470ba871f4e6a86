"""Optimizers: `optimizer.update(model, gradients)` takes one step."""

from nuvec.optimizers.descent import SGD, Adam, AdamW
from nuvec.optimizers.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
