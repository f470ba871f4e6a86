"""Transforms over a module's parameters."""

import functools
from collections.abc import Callable
from typing import Any

from nuvec.nn.distributed import average_gradients, clip_grad_norm_sharded
from nuvec.nn.module import Module
from nuvec.transforms import autodiff, custom

__all__ = ["average_gradients", "checkpoint", "clip_grad_norm_sharded", "value_and_grad"]


def value_and_grad(model: Module, fn: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `fn`'s result and its gradient by the model's trainable parameters."""

    def of_parameters(parameters: dict[str, Any], args: Any, kwargs: Any) -> Any:
        model.update(parameters)
        return fn(*args, **kwargs)

    differentiated = autodiff.value_and_grad(of_parameters)

    @functools.wraps(fn, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        parameters = model.trainable_parameters()
        try:
            return differentiated(parameters, args, kwargs)
        finally:
            model.update(parameters)

    return both


def checkpoint(module: Module, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`fn`, or else the module, whose intermediate values a gradient computes again."""
    # A checkpoint also differentiates by what it captures, such as the module's parameters.
    return custom.checkpoint(module if fn is None else fn)
