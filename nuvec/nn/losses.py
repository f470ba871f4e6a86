"""Loss functions.

`reduction` is "none" for a loss per element or example, "mean" or "sum". Its default differs from
one function to the next. 16-bit inputs are computed in float32.
"""

import math

from nuvec import ops as m
from nuvec.core.dtype import at_least_float, promote
from nuvec.frontend.array import array
from nuvec.ops import entropy
from nuvec.ops.common import as_array, one_axis
from nuvec.ops.indexing import positions_of
from nuvec.ops.linalg import vector_norm
from nuvec.ops.reduce import in_float32, root_of, widened

__all__ = [
    "binary_cross_entropy", "cosine_similarity_loss", "cross_entropy", "gaussian_nll_loss",
    "hinge_loss", "huber_loss", "kl_div_loss", "l1_loss", "log_cosh_loss", "margin_ranking_loss",
    "mse_loss", "nll_loss", "smooth_l1_loss", "triplet_loss",
]  # fmt: skip


def _reduced(loss: array, reduction: str) -> array:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"[loss] reduction={reduction!r} is not one of: none, mean, sum.")
    return loss if reduction == "none" else m.mean(loss) if reduction == "mean" else m.sum(loss)


def _same_shapes(name: str, *arrays: array) -> None:
    if len({a.shape for a in arrays}) > 1:
        raise ValueError(f"[{name}] Shapes {' and '.join(str(a.shape) for a in arrays)} differ.")


def _weighted(x: array, weights: array) -> array:
    """x * weights, where a weight of 0 leaves nothing even of an infinity."""
    return m.where(m.isinf(x) & (weights == 0), 0, x) * weights


def _of_probabilities(logits: array, targets: array, smoothing: float) -> array:
    wide = widened(logits)
    score = m.sum(_weighted(wide, targets), -1)
    score = (1 - smoothing) * score + smoothing * m.mean(wide, -1) if smoothing else score
    return m.logsumexp(wide, -1) - score


def _of_classes(logits: array, targets: array, smoothing: float) -> array:
    if not smoothing:
        return entropy.cross_entropy(logits, targets)
    loss, total = entropy.loss_and_logsumexp(logits, targets)
    return (1 - smoothing) * loss + smoothing * (total - m.mean(widened(logits), -1))


def cross_entropy(
    logits: array,
    targets: array,
    weights: array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: str = "none",
    *,
    ignore_index: int | None = None,
) -> array:
    """The negative log-likelihood under softmax(logits) of `targets`: classes, or probabilities.

    Args:
        logits: Scores, with the classes along `axis`.
        targets: Integers, in the shape of `logits` without that axis; or probabilities, in its
            whole shape.
        weights: A factor for each loss, so one per example and not per class. "mean" still divides
            by the number of losses.
        label_smoothing: The share of each target that is spread evenly over all classes.
        ignore_index: A target, such as -100 for padding, that gives no loss and no gradient. "mean"
            divides by the number of the others, and is 0 if there are none. Any other target that
            is negative, or no class, raises `IndexError` when the loss is evaluated.

    >>> logits = mx.log(mx.array([[0.5, 0.25, 0.25], [0.5, 0.25, 0.25]]))
    >>> nn.losses.cross_entropy(logits, mx.array([0, 2])).round(3)  # log(2) and log(4)
    array([0.693, 1.386], dtype=float32)
    """
    if not 0 <= label_smoothing < 1:
        raise ValueError(f"[cross_entropy] label_smoothing={label_smoothing} is not in [0, 1).")
    logits, targets = as_array(logits, "cross_entropy"), as_array(targets, "cross_entropy")
    axis = one_axis(axis, logits.ndim, "cross_entropy")
    shape = logits.shape[:axis] + logits.shape[axis + 1 :]
    dtype, kept = at_least_float(promote(logits.dtype, targets.dtype)), None
    rows = m.moveaxis(entropy.before_widening(logits), axis, -1)
    rows = rows.astype(at_least_float(rows.dtype))
    if targets.shape == logits.shape:
        if ignore_index is not None:
            raise ValueError("[cross_entropy] ignore_index needs classes, not probabilities.")
        loss = _of_probabilities(rows, m.moveaxis(targets, axis, -1), label_smoothing)
    elif targets.shape == shape and targets.dtype.kind in "ui":
        if ignore_index is not None:
            kept = entropy.is_kept(targets, ignore_index)
            targets = m.where(kept, targets, 0)
        loss = _of_classes(rows, targets, label_smoothing)
    else:
        raise ValueError(
            f"[cross_entropy] Targets of {targets.dtype.name} {targets.shape} do not fit logits of "
            f"shape {logits.shape}."
        )
    if weights is not None and weights.shape != shape:
        raise ValueError(
            f"[cross_entropy] Weights of shape {weights.shape} do not fit the losses, {shape}."
        )
    if weights is not None:
        loss, dtype = _weighted(loss, weights), promote(dtype, weights.dtype)
    if kept is not None:
        loss = m.where(kept, loss, 0)
        if reduction == "mean":
            return (m.sum(loss) / m.maximum(m.sum(kept), 1)).astype(dtype)
    return _reduced(loss, reduction).astype(dtype)


@in_float32
def mse_loss(predictions: array, targets: array, reduction: str = "mean") -> array:
    """The squared differences of two arrays of one shape.

    >>> nn.losses.mse_loss(mx.array([1.0, 3.0]), mx.zeros(2)).item()
    5.0
    """
    _same_shapes("mse_loss", predictions, targets)
    return _reduced(m.square(predictions - targets), reduction)


@in_float32
def l1_loss(predictions: array, targets: array, reduction: str = "mean") -> array:
    """The absolute differences of two arrays of one shape."""
    _same_shapes("l1_loss", predictions, targets)
    return _reduced(m.abs(predictions - targets), reduction)


@in_float32
def smooth_l1_loss(
    predictions: array, targets: array, beta: float = 1.0, reduction: str = "mean"
) -> array:
    """`huber_loss` over `beta`, so that its slope far from zero is 1.

    >>> nn.losses.smooth_l1_loss(mx.array([1.0, 4.0]), mx.zeros(2), beta=2.0, reduction="none")
    array([0.25, 3], dtype=float32)
    """
    _same_shapes("smooth_l1_loss", predictions, targets)
    if not beta:
        return l1_loss(predictions, targets, reduction)
    return _reduced(huber_loss(predictions, targets, beta) / beta, reduction)


@in_float32
def huber_loss(inputs: array, targets: array, delta: float = 1.0, reduction: str = "none") -> array:
    """Half the squared difference up to `delta`, and linear beyond.

    >>> nn.losses.huber_loss(mx.array([0.5, 3.0]), mx.zeros(2))
    array([0.125, 2.5], dtype=float32)
    """
    size = m.abs(inputs - targets)
    beyond = m.where(size < delta, 0, delta) * m.maximum(0, size - delta)
    return _reduced(0.5 * m.square(m.minimum(size, delta)) + beyond, reduction)


@in_float32
def log_cosh_loss(inputs: array, targets: array, reduction: str = "none") -> array:
    """The logarithm of the hyperbolic cosine of the differences."""
    return _reduced(m.logaddexp(inputs - targets, targets - inputs) - math.log(2), reduction)


@in_float32
def binary_cross_entropy(
    inputs: array,
    targets: array,
    weights: array | None = None,
    with_logits: bool = True,
    reduction: str = "mean",
) -> array:
    """The cross entropy of two classes, from logits or probabilities. Logarithms stop at -100.

    `targets` are probabilities of the positive class, such as 0 and 1. They and the `weights` have
    the shape of `inputs`, which are logits unless `with_logits` is False.

    >>> nn.losses.binary_cross_entropy(mx.zeros(2), mx.array([0.0, 1.0])).round(3)  # log(2)
    array(0.693, dtype=float32)
    """
    _same_shapes("binary_cross_entropy", inputs, targets, inputs if weights is None else weights)
    if with_logits:
        # softplus(x) - x * targets, with no two large terms that cancel.
        positive = inputs > 0
        loss = m.logaddexp(0.0, m.where(positive, -inputs, inputs))
        loss = loss + _weighted(inputs, positive.astype(loss.dtype) - targets)
    else:
        yes, no = (
            m.where(p == 0, -100, m.maximum(m.log(m.where(p == 0, 1, p)), -100))
            for p in (inputs, 1 - inputs)
        )
        loss = -(targets * yes + (1 - targets) * no)
    return _reduced(loss if weights is None else _weighted(loss, weights), reduction)


def nll_loss(inputs: array, targets: array, axis: int = -1, reduction: str = "none") -> array:
    """Minus the log-probability that `inputs` gives to each target class.

    `inputs` has the classes along `axis`, and the integer `targets` its shape without that axis.

    >>> nn.losses.nll_loss(mx.array([[-0.5, -1.0], [-2.0, -0.25]]), mx.array([1, 0]))
    array([1, 2], dtype=float32)
    """
    count = inputs.shape[one_axis(axis, inputs.ndim, "nll_loss")]
    classes = entropy.classes_of(positions_of(targets, "nll_loss"), count)
    chosen = m.take_along_axis(inputs, m.expand_dims(classes, axis), axis)
    return _reduced(-m.squeeze(chosen, axis), reduction)


@in_float32
def gaussian_nll_loss(
    inputs: array,
    targets: array,
    vars: array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> array:
    """The negative log-likelihood under normal distributions; with its constant if `full`.

    `inputs` are the means and `vars` the variances, which are raised to at least `eps`. Both have
    the shape of `targets`.

    >>> nn.losses.gaussian_nll_loss(mx.zeros(1), mx.array([2.0]), mx.ones(1)).item()
    2.0
    """
    _same_shapes("gaussian_nll_loss", inputs, targets, vars)
    variance = m.maximum(vars, eps)
    loss = 0.5 * (m.log(variance) + m.square(targets - inputs) / variance)
    return _reduced(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)


@in_float32
def kl_div_loss(inputs: array, targets: array, axis: int = -1, reduction: str = "none") -> array:
    """The Kullback-Leibler divergence KL(targets ‖ inputs), from log-probabilities.

    Both arrays are logarithms. The terms are summed along `axis`.

    >>> inputs, targets = mx.log(mx.array([0.5, 0.5])), mx.log(mx.array([1.0, 0.0]))
    >>> nn.losses.kl_div_loss(inputs, targets).round(3)  # log(2)
    array(0.693, dtype=float32)
    """
    gap = m.where(m.isneginf(targets), 0, targets - inputs)
    return _reduced(m.sum(m.exp(targets) * gap, axis), reduction)


@in_float32
def hinge_loss(inputs: array, targets: array, reduction: str = "none") -> array:
    """max(1 - inputs * targets, 0), for targets that are -1 or 1."""
    return _reduced(m.maximum(1 - inputs * targets, 0), reduction)


@in_float32
def margin_ranking_loss(
    inputs1: array, inputs2: array, targets: array, margin: float = 0.0, reduction: str = "none"
) -> array:
    """How far `inputs1` is from leading by `margin` where the target is 1, or trailing where -1.

    >>> first, second = mx.array([3.0, 3.0]), mx.array([1.0, 1.0])
    >>> nn.losses.margin_ranking_loss(first, second, mx.array([1, -1]), margin=1.0)
    array([0, 3], dtype=float32)
    """
    _same_shapes("margin_ranking_loss", inputs1, inputs2, targets)
    return _reduced(m.maximum(0, margin - targets * (inputs1 - inputs2)), reduction)


@in_float32
def triplet_loss(
    anchors: array,
    positives: array,
    negatives: array,
    axis: int = -1,
    p: int = 2,
    margin: float = 1.0,
    eps: float = 1e-6,
    reduction: str = "none",
) -> array:
    """How far each positive is from being nearer to its anchor than the negative, by `margin`.

    Distances are `p`-norms along `axis`, with `eps` added under the root.

    >>> anchor, positive, negative = mx.zeros(2), mx.array([3.0, 4.0]), mx.array([0.0, 2.0])
    >>> nn.losses.triplet_loss(anchor, positive, negative).round(3)  # 5 - 2 + 1
    array(4, dtype=float32)
    """
    near, far = (
        root_of(m.sum(m.abs(anchors - other) ** p, axis) + eps, p)
        for other in (positives, negatives)
    )
    return _reduced(m.maximum(near - far + margin, 0), reduction)


@in_float32
def cosine_similarity_loss(
    x1: array, x2: array, axis: int = 1, eps: float = 1e-8, reduction: str = "none"
) -> array:
    """The cosine of the angle between vectors along an axis.

    It is 1 for vectors that agree, so minimize 1 minus it. The product of their lengths is raised
    to at least `eps`.

    >>> nn.losses.cosine_similarity_loss(mx.array([[3.0, 4.0]]), mx.array([[1.0, 0.0]]))
    array([0.6], dtype=float32)
    """
    lengths = vector_norm(x1, 2, [axis], False) * vector_norm(x2, 2, [axis], False)
    return _reduced(m.sum(x1 * x2, axis) / m.maximum(lengths, eps), reduction)
