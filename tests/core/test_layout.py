"""Chains of views against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nuvec as mx


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
def test_any_chain_of_views(data, shape):
    expected = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    with mx.stream(mx.cpu):
        a = mx.array(expected)
        for _ in range(2):
            index = data.draw(arrays.basic_indices(expected.shape, allow_newaxis=True))
            a, expected = a[index], expected[index]
            axes = data.draw(st.permutations(range(a.ndim)))
            a, expected = a.transpose(axes), expected.transpose(axes)
            lengths = data.draw(st.permutations(a.shape))
            cut = data.draw(st.integers(0, a.ndim))
            new_shape = (*lengths[:cut], int(np.prod(lengths[cut:])))
            a, expected = a.reshape(new_shape), expected.reshape(new_shape)
        assert (a.shape, a.tolist(), (a + 1).sum(0).tolist()) == (
            expected.shape,
            expected.tolist(),
            (expected + 1).sum(0).tolist(),
        )
