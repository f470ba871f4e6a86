import numpy as np
import pytest

from nuvec.ops.primitive import apply
from nuvec.ops.selective_scan import SELECTIVE_SCAN
from tests import devices
from tests.helpers import assert_close, launches, on_every_device, sample, wide


@on_every_device
@pytest.mark.parametrize("channels, states", [(70, 16), (3, 5), (9, 20), (4, 33)])
def test_the_recurrence_of_mamba(channels, states):
    if devices.is_software() and states > 32:
        pytest.skip("The composed form is built from kernels that other tests run there.")
    x, steps = sample((2, 11, channels)), sample((2, 11, channels), seed=1, low=0)
    into, out_of = (sample((2, 11, states), seed=seed) for seed in (2, 3))
    rates, first = sample((channels, states), high=0), sample((2, channels, states), seed=4)
    found = apply(SELECTIVE_SCAN, [x, steps, into, out_of, rates, first])
    assert launches(found) == 1 or states > 32
    # What is left at position t of the inflow at position s, and of the first state.
    elapsed = np.cumsum(wide(steps), 1)[..., None] * wide(rates)
    left = np.exp(elapsed[:, :, None] - elapsed[:, None]) * np.tri(11)[..., None, None]
    expected = np.einsum("btscn,bsc,bsn->btcn", left, wide(steps) * wide(x), wide(into))
    expected += np.exp(elapsed) * wide(first)[:, None]
    assert_close(found[0], np.einsum("btcn,btn->btc", expected, wide(out_of)), 256)
    assert_close(found[1], expected[:, -1], 64)
