"""Padding, concatenations, gathers and broadcast work that kernels read without storing them."""

import random

import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import (
    LAYOUTS,
    assert_close,
    assert_same_bits,
    extra_peak,
    laid_out,
    launches,
    on_every_device,
    resident,
    wide,
)
from tests.schedule.test_fusion import one_at_a_time

pytestmark = on_every_device


def indices(count, limit, seed=0):
    """A third of them are 3."""
    rng = np.random.default_rng(seed)
    chosen = np.where(rng.random(count) < 1 / 3, 3, rng.integers(-limit, limit, count))
    mx.eval(found := mx.array(chosen, mx.int32) * 1)
    return found, chosen


def padded_stencil(m, u):
    p = m.pad(u, 1)
    return u + 0.25 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)


def periodic_stencil(m, u):
    return sum(m.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u


def rotated_halves(m, x):
    half = x.shape[1] // 2
    return m.concatenate([x[:, half:], x[:, :half]], 1) * x + 1


def differences_of_squares(m, x):
    squares = x * x
    return squares[:, 1:].T * 3


@pytest.mark.parametrize(
    "program", [padded_stencil, periodic_stencil, rotated_halves, differences_of_squares]
)
@pytest.mark.parametrize("shape", [(64, 72), (15, 301)], ids=str)
def test_views_are_index_arithmetic(program, shape):
    if devices.takes_a_sample() and (program is padded_stencil) != (shape[1] == 301):
        pytest.skip("A software GPU takes a sample.")
    x = resident(shape)
    got = program(mx, x)
    assert launches(got) == 1
    assert_close(got, program(np, wide(x)), 16)


def test_an_assignment_reads_the_old_neighbours():
    u = resident((80, 90))
    expected = wide(u)
    for x in (u, expected) * 2:
        x[1:-1, 1:-1] = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4
    assert_close(u, expected)


@pytest.mark.parametrize(
    ("window", "copies"),
    [(np.s_[1:-1, 1:-1], 2), (np.s_[2:, 3:-1], 3), (np.s_[:, :-2], 1), (np.s_[:, :], 0)],
)
def test_most_of_an_array_is_assigned_without_a_temporary(device, window, copies):
    if devices.takes_a_sample() and copies != 2:
        pytest.skip("A software GPU takes a sample.")
    mx.eval(u := resident((90, 300) if device == mx.cpu else (1030, 1040)).T)
    kept, expected = mx.array(u), wide(u)
    for x in (u, expected):
        x[window] = x[window] - x[window][::-1] * 2
    counts = []
    assert extra_peak(lambda: counts.append(launches(u))) < 1.2 * u.nbytes
    assert counts == [1 + copies]
    assert_close(u, expected)
    assert_close(kept, wide(resident(u.shape[::-1])).T)


def test_a_cast_of_a_few_parameters_takes_no_launch():
    x, scale = resident((70, 96)), resident(96, mx.bfloat16)
    assert launches(got := x * scale + scale) == 1
    assert_close(got, (wide(x) + 1) * wide(scale), 8)


def test_a_reshape_stays_in_its_region():
    x = resident((6, 70, 32))
    groups = (x * 2).reshape(6, 70 * 32)
    got = (groups - groups.max(1, keepdims=True)).reshape(x.shape) + x
    del groups
    assert launches(got) == 1
    assert_close(got, 3 * wide(x) - 2 * wide(x).max((1, 2), keepdims=True))


def forces(m, p):
    apart = p[None] - p[:, None]
    return (apart * (((apart * apart).sum(-1) + 1) ** -1.5)[..., None]).sum(1)


def test_pairwise_work_stores_no_pairs():
    p = resident((300, 3))
    lazy = [forces(mx, p)]
    assert extra_peak(lambda: mx.eval(lazy)) < 300 * 300
    assert_close(lazy[0], forces(np, wide(p)), 256)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_messages_along_edges_store_no_row_per_edge(dtype):
    if devices.takes_a_sample() and dtype is mx.float32:
        pytest.skip("A software GPU takes a sample.")
    x, w = resident((40, 64), dtype), resident((3000, 1), dtype, 1)
    (i, to), (j, source) = indices(3000, 40), indices(3000, 40, 1)
    lazy = [mx.zeros_like(x).at[i].add(x[j] * w)]
    assert extra_peak(lambda: mx.eval(lazy)) < 3000 * x[0].nbytes / 2
    np.add.at(expected := np.zeros(x.shape), to, wide(x[j] * w))
    assert_close(x[j], wide(x)[source], 0)
    assert_close(lazy[0] / 64, expected / 64, 64 if dtype is mx.float32 else 2)
    assert_same_bits(lazy[0], *one_at_a_time([mx.zeros_like(x).at[i].add(x[j] * w)]))


def test_a_gather_feeds_a_row_region():
    table, (ids, chosen) = resident((50, 128)), indices(200, 50)
    rows = table[ids]
    lazy = [(rows * mx.rsqrt((rows * rows).sum(1, keepdims=True))).max(1)]
    del rows
    assert extra_peak(lambda: mx.eval(lazy)) < 200 * table[0].nbytes / 2
    rows = wide(table)[chosen]
    assert_close(lazy[0], rows.max(1) / np.linalg.norm(rows, axis=1))


def test_a_bad_index_of_a_fused_gather_raises_and_names_its_line():
    table, ids = resident((50, 128)), mx.arange(200) % 51
    rows = table[ids] * 2
    with pytest.raises(IndexError, match=__name__.rpartition(".")[2]):
        mx.eval(rows + 1)
    with pytest.raises(IndexError):
        mx.eval(mx.zeros_like(table).at[ids // 2].add(table[ids] * 2))


def test_an_input_that_is_read_at_a_shift_is_not_overwritten():
    for shift in (1, -1):
        x = resident((70, 700))
        expected, got = np.roll(wide(x), shift, 0) + wide(x), mx.roll(x, shift, 0) + x
        del x
        assert_close(got, expected)


def _rows(a, seed):
    return indices(a.shape[0], a.shape[0], seed)[0]


def _assigned(a, b):
    c = a * 2
    c[1:-1] = b[2:] - b[:-2]
    return c


STEPS = [
    lambda a, b, n: mx.roll(a, n - 3, n % a.ndim) - b,
    lambda a, b, n: mx.pad(a, 2, constant_values=n)[(slice(n % 4, n % 4 - 4),) * a.ndim] * b,
    lambda a, b, n: mx.concatenate([a[n:], b[:n]]) + a[::-1],
    lambda a, b, n: a[_rows(a, n)] * b[..., :1],
    lambda a, b, n: a.at[_rows(a, n)].add(b[_rows(a, n + 1)] * a),
    lambda a, b, n: b.at[_rows(a, n)].maximum(a - 1),
    lambda a, b, n: (a.reshape(2, -1) - b.reshape(2, -1).max(1, keepdims=True)).reshape(a.shape),
    lambda a, b, n: ((a + b).T * a.T).T,
    lambda a, b, n: a - mx.roll(b, n, -1).mean(-1, keepdims=True).astype(a.dtype),
    lambda a, b, n: (a[..., None] * b[..., :1, None] - b[..., None, :3]).sum(-1).astype(a.dtype),
    lambda a, b, n: _assigned(a, b),
    lambda a, b, n: mx.stack([a * 3, b], -2).reshape(-1)[n : n + a.size].reshape(a.shape),
    lambda a, b, n: a + b[_rows(a, n)].sum(0).astype(a.dtype),
]  # fmt: skip
SHAPES = [(70, 64), (16, 301), (10, 9, 50), (130, 37), (8, 2, 1100)]
DTYPES = [mx.float32, mx.bfloat16, mx.int32, mx.float16]


def test_random_views_keep_their_bits(device):
    sampled = devices.takes_a_sample()
    count = 260 if device.type is mx.cpu else 2 if sampled else 2 * len(STEPS)
    for seed in range(device.index * count, (device.index + 1) * count):
        rng = random.Random(seed)
        shape, dtype = rng.choice(SHAPES), DTYPES[0] if sampled else rng.choice(DTYPES)
        layouts = [rng.choice(LAYOUTS) if rng.random() < 0.3 else "contiguous" for _ in range(2)]
        # Each step has its turn.
        kinds = [STEPS[(3 * seed + i) % len(STEPS)] for i in range(3)]
        kinds += rng.choices(STEPS, k=0 if sampled else 2)
        steps = [
            (step, rng.sample([-1, rng.randrange(2 + i)], 2), rng.randrange(1, 7))
            for i, step in enumerate(rng.sample(kinds, len(kinds)))
        ]

        def program(shape=shape, layouts=layouts, dtype=dtype, steps=steps):
            found = [laid_out(shape, layout, dtype, i) for i, layout in enumerate(layouts)]
            for step, (a, b), n in steps:
                found.append(step(found[a], found[b], n))
            return found[-1], found[-3].sum(-1)

        mx.eval(fused := program())
        for pair in zip(one_at_a_time(program()), fused, strict=True):
            assert_same_bits(*pair)
