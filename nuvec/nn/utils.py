"""Transforms over a module's parameters."""

import functools
from collections.abc import Callable
from typing import Any

from nuvec.frontend.trees import arrays_in, filled, pruned, skeleton
from nuvec.nn.distributed import average_gradients, clip_grad_norm_sharded
from nuvec.nn.module import Module
from nuvec.transforms import autodiff, custom

__all__ = ["average_gradients", "checkpoint", "clip_grad_norm_sharded", "value_and_grad"]


def value_and_grad(model: Module, fn: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `fn`'s result and its gradient by the model's trainable parameters.

    `fn` takes any arguments, calls `model`, and returns a 0-d array or a tuple that starts with
    one. The gradient is a tree like `model.trainable_parameters()`.

    >>> model = nn.Linear(2, 1)
    >>> loss, gradients = nn.value_and_grad(model, lambda x: model(x).sum())(mx.array([3.0, 4.0]))
    >>> gradients["weight"].tolist(), gradients["bias"].tolist()
    ([[3.0, 4.0]], [1.0])
    """

    if not hasattr(model, "trainable_parameters"):
        raise TypeError(
            f"[value_and_grad] The first argument must be a module, not a {type(model).__name__}."
        )

    def of_parameters(parameters: dict[str, Any], args: Any, kwargs: Any) -> Any:
        model.update(parameters)
        return fn(*args, **kwargs)

    differentiated = autodiff.value_and_grad(of_parameters)

    @functools.wraps(fn, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        parameters = pruned(whole := model.trainable_parameters())
        try:
            value, gradients = differentiated(parameters, args, kwargs)
        finally:
            model.update(parameters)
        if parameters is not whole:
            gradients = filled(skeleton(whole), iter(arrays_in(gradients)))
        return value, gradients

    return both


def checkpoint(module: Module, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`fn`, or else the module, whose intermediate values a gradient computes again.

    The backward pass then needs only its inputs, for the time of a second forward pass.

    >>> block = nn.Sequential(nn.Linear(4, 16), nn.GELU(), nn.Linear(16, 4))
    >>> loss_of = lambda x: nn.utils.checkpoint(block)(x).sum()
    >>> nn.value_and_grad(block, loss_of)(mx.ones(4))[1]["layers"][2]["bias"].tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    # A checkpoint also differentiates by what it captures, such as the module's parameters.
    return custom.checkpoint(module if fn is None else fn)
