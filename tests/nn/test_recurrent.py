"""The recurrent layers, whose values are also among the cases recorded from MLX."""

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn
from nuvec.frontend import calls
from tests.helpers import assert_close, sample, wide


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_the_graph_does_not_grow_with_the_sequence(kind):
    layer = kind(2, 3)

    def nodes(steps):
        before = calls.node_of(mx.array(0)).serial
        mx.grad(lambda x: layer(x)[0].sum())(mx.ones((2, steps, 2)))
        return calls.node_of(mx.array(0)).serial - before

    nodes(9)
    assert nodes(2000) <= nodes(10)


@pytest.mark.parametrize("shape", [(1, 2), (2, 3, 2), (40, 2), (3, 2, 9, 2)])
def test_first_states_broadcast_and_take_the_dtype_of_a_step(shape, on_the_cpu):
    layer, x = nn.LSTM(2, 3), sample(shape)
    hidden, cell = sample(3, mx.bfloat16, 1), sample(3, mx.bfloat16, 2)
    found, h, c = layer(x, hidden, cell), wide(hidden), wide(cell)
    for t in range(shape[-2]):
        gates = wide(x)[..., t, :] @ wide(layer.Wx).T + h @ wide(layer.Wh).T + wide(layer.bias)
        admit, keep, _, show = np.split(1 / (1 + np.exp(-gates)), 4, -1)
        c = keep * c + admit * np.tanh(gates[..., 6:9])
        h = show * np.tanh(c)
        assert_close(mx.stack(list(found))[..., t, :], [h, c], 16, mx.float32)
