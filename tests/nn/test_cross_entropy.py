import numpy as np
import pytest
import scipy.special

import nuvec as mx
from nuvec.nn.losses import cross_entropy, nll_loss
from tests.helpers import assert_close, extra_peak, on_every_device, sample, wide

TARGETS = np.array([[3, -100, 0], [-100, -100, 6]])


@on_every_device
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.many_kernels
def test_ignored_targets_have_no_loss_no_gradient_and_no_share_of_the_mean(smoothing):
    logits, kept = sample((2, 7, 3)), (TARGETS != -100)[:, None]
    wanted = (1 - smoothing) * (np.arange(7)[:, None] == TARGETS[:, None]) + smoothing / 7
    scores = scipy.special.log_softmax(wide(logits), 1)

    def loss(logits, reduction="mean"):
        return cross_entropy(
            logits, mx.array(TARGETS), None, 1, smoothing, reduction, ignore_index=-100
        )

    each = -(wanted * scores * kept).sum(1)
    mean, slopes = mx.value_and_grad(loss)(logits)
    assert_close(loss(logits, "none"), each)
    assert_close(mean, each.sum() / 3)
    assert_close(slopes, (np.exp(scores) - wanted) * kept / 3)


def test_ignoring_a_class_or_everything(on_the_cpu):
    logits, targets = mx.array([[-mx.inf, 0.0, 0.0]] * 2), mx.array([1, 2], mx.uint8)
    assert_close(mx.fast.cross_entropy(logits, targets, ignore_index=np.int64(2)), [np.log(2), 0])
    assert_close(mx.fast.cross_entropy(logits, targets, ignore_index=-254), [np.log(2)] * 2)
    loss, slopes = mx.value_and_grad(
        lambda x: cross_entropy(x, mx.array([9, 9]), reduction="mean", ignore_index=9)
    )(logits)
    assert loss.item() == 0 and not wide(slopes).any()
    with pytest.raises(IndexError):
        mx.eval(cross_entropy(logits, mx.array([9, 8]), ignore_index=9))
    with pytest.raises(ValueError, match="not probabilities"):
        cross_entropy(logits, logits, ignore_index=9)


@on_every_device
@pytest.mark.parametrize("target, dtype", [(-100, mx.int32), (-1, mx.int64)])
def test_a_negative_target_does_not_count_from_the_last_class(target, dtype):
    with pytest.raises(IndexError, match=r"negative.*ignore_index"):
        mx.eval(cross_entropy(sample((2, 200)), mx.array([3, target], dtype)))


def test_nor_does_it_without_the_kernel_or_beside_an_ignored_one(on_the_cpu):
    logits, targets = sample((2, 200), mx.float64), mx.array([-1, -100], mx.int8)
    for loss in (cross_entropy, nll_loss, lambda *given: cross_entropy(*given, ignore_index=-1)):
        with pytest.raises(IndexError):
            mx.eval(loss(logits, targets))


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_large_vocabulary_keeps_no_second_copy_of_the_logits(smoothing, dtype, on_the_cpu):
    x, weight = sample((4, 64, 8), dtype), sample((8001, 8), dtype)
    targets = mx.arange(256).reshape(4, 64) % 5

    def loss(x):
        logits = (x @ weight.T).astype(mx.float32)
        return cross_entropy(logits, targets, None, -1, smoothing, "mean", ignore_index=0)

    for work in (loss, mx.value_and_grad(loss)):
        assert extra_peak(lambda work=work: mx.eval(work(x))) < 1.3 * 256 * 8001 * dtype.size
