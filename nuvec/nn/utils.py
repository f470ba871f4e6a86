"""Transforms over a module's parameters."""

import functools
from collections.abc import Callable
from typing import Any

from nuvec.nn.module import Module
from nuvec.transforms import autodiff

__all__ = ["value_and_grad"]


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
