"""Donation and fusion depend on the order of building, evaluating and dropping arrays.

A state machine interleaves these, beside a NumPy model in which nothing shares memory. All values
are small whole numbers, so the two agree exactly.
"""

import copy

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import nuvec as mx
from tests import devices

SIDE, SLOTS = 4, 4
slots = st.integers(0, SLOTS - 1)
ROWS = [2, 0, 3, 0]
VIEWS = [
    lambda m, a: a,
    lambda m, a: a.T,
    lambda m, a: a[::-1],
    lambda m, a: a.reshape(2, -1).reshape(SIDE, SIDE),
    lambda m, a: m.broadcast_to(a[1], a.shape),
]
OPERATIONS = [
    lambda m, a, b: (a + b) % 7,
    lambda m, a, b: (a * b - a) % 5,
    lambda m, a, b: m.maximum(a, b),
    lambda m, a, b: (a @ b) % 7,
    lambda m, a, b: (a + b.sum(0)) % 7,
    lambda m, a, b: m.concatenate([a[:1], b[1:]]),
    lambda m, a, b: a[m.array(ROWS)],
]
PLACES = [np.s_[1], np.s_[:, ::-2], np.s_[...], np.array([3, 1])]


def long_step(m, state, x):
    """Enough kernels for a script, which may overwrite the state."""
    for _ in range(8):
        x = (x @ state + 1) % 7
    return (state + x) % 7, x.T


class Arrays(RuleBasedStateMachine):
    operations = [mx.compile(lambda a, b, f=f: f(mx, a, b)) for f in OPERATIONS]
    step = staticmethod(mx.compile(lambda state, x: long_step(mx, state, x)))

    def __init__(self):
        super().__init__()
        self.pairs, self.exports = [None] * SLOTS, []
        for slot in range(SLOTS):
            self.replace(slot, slot)

    @rule(to=slots, seed=st.integers(0, 9))
    def replace(self, to, seed):
        """Drops a handle, while what was built from it lives on."""
        data = np.random.default_rng(seed).integers(0, 7, (SIDE, SIDE)).astype(np.float32)
        self.pairs[to] = (mx.array(data), data) if seed else (mx.ones(data.shape), data * 0 + 1)

    @rule(to=slots, a=slots, b=slots, n=st.integers(0, len(OPERATIONS) - 1), compiled=st.booleans())
    def build(self, to, a, b, n, compiled):
        (x, x_model), (y, y_model) = self.pairs[a], self.pairs[b]
        result = self.operations[n](x, y) if compiled else OPERATIONS[n](mx, x, y)
        self.pairs[to] = result, OPERATIONS[n](np, x_model, y_model)

    @rule(to=slots, a=slots, view=st.sampled_from(VIEWS))
    def view(self, to, a, view):
        x, model = self.pairs[a]
        self.pairs[to] = copy.copy(view(mx, x)), view(np, model).copy()

    @rule(to=slots, a=slots, place=st.sampled_from(PLACES))
    def assign(self, to, a, place):
        for target, source in zip(self.pairs[to], self.pairs[a], strict=True):
            target[place] = (source[place] + 1) % 7

    @rule(to=slots, a=slots)
    def add_in_place(self, to, a):
        for target, source in zip(self.pairs[to], self.pairs[a], strict=True):
            target += source
            target %= 7

    @rule(chosen=st.sets(slots, min_size=1, max_size=2), wait=st.booleans())
    def evaluate(self, chosen, wait):
        (mx.eval if wait else mx.async_eval)([self.pairs[slot][0] for slot in chosen])

    @rule(a=slots, dlpack=st.booleans())
    def export(self, a, dlpack):
        """What another library was shown must never change."""
        x, model = self.pairs[a]
        seen = np.from_dlpack(x, device="cpu") if dlpack else np.asarray(x)
        self.exports.append((seen, model.copy()))

    @rule(to=slots, a=slots, b=slots, reads=st.booleans())
    def gradient(self, to, a, b, reads):
        (x, x_model), (y, y_model) = self.pairs[a], self.pairs[b]

        def loss(x):
            x *= x + y
            if reads:
                mx.eval(x)
            x[0] = 0
            return x.sum()

        expected = (2 * x_model + y_model) % 7
        expected[0] = 0
        self.pairs[to] = mx.grad(loss)(x) % 7, expected

    @rule(state=slots, a=slots, to=slots, wait=st.booleans())
    def compiled_step(self, state, a, to, wait):
        ours, model = zip(self.pairs[state], self.pairs[a], strict=True)
        expected = [part.copy() for part in long_step(np, *model)]
        self.pairs[state], self.pairs[to] = zip(self.step(*ours), expected, strict=True)
        del ours
        if wait:
            mx.eval(self.pairs[state][0])

    def teardown(self):
        for got, expected in self.pairs + self.exports:
            np.testing.assert_array_equal(np.array(got), expected)


def test_any_order_agrees_with_numpy(device):
    runs = 150 if device.type is mx.cpu else 4 if devices.is_software() else 20
    options = settings(
        max_examples=runs * (3 if devices.EVERY_CASE else 1),
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Arrays, settings=options)
