"""Loss functions. `reduction` is "none", "mean" or "sum"."""

from nuvec import ops as m
from nuvec.frontend.array import array
from nuvec.ops.common import one_axis

__all__ = ["cross_entropy", "mse_loss"]


def _reduced(loss: array, reduction: str) -> array:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"[loss] reduction={reduction!r} is not one of: none, mean, sum.")
    return loss if reduction == "none" else m.mean(loss) if reduction == "mean" else m.sum(loss)


def cross_entropy(
    logits: array,
    targets: array,
    weights: array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: str = "none",
) -> array:
    """The negative log-likelihood under softmax(logits) of `targets`: classes, or probabilities."""
    if not 0 <= label_smoothing < 1:
        raise ValueError(f"[cross_entropy] label_smoothing={label_smoothing} is not in [0, 1).")
    axis = one_axis(axis, logits.ndim, "cross_entropy")
    shape = logits.shape[:axis] + logits.shape[axis + 1 :]
    if targets.shape == logits.shape:
        score = m.sum(logits * targets, axis)
    elif targets.shape == shape:
        score = m.take_along_axis(logits, m.expand_dims(targets, axis), axis).reshape(shape)
    else:
        raise ValueError(
            f"[cross_entropy] Targets of shape {targets.shape} do not fit logits of shape "
            f"{logits.shape}."
        )
    if label_smoothing:
        score = (1 - label_smoothing) * score + label_smoothing * m.mean(logits, axis)
    loss = m.logsumexp(logits, axis) - score
    if weights is not None and weights.shape != shape:
        raise ValueError(
            f"[cross_entropy] Weights of shape {weights.shape} do not fit the losses, {shape}."
        )
    return _reduced(loss if weights is None else loss * weights, reduction)


def mse_loss(predictions: array, targets: array, reduction: str = "mean") -> array:
    """The squared differences."""
    if predictions.shape != targets.shape:
        raise ValueError(f"[mse_loss] Shapes {predictions.shape} and {targets.shape} differ.")
    return _reduced(m.square(predictions - targets), reduction)
