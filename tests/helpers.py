"""Arrays to test with, and comparisons with NumPy."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import nuvec as mx
from nuvec.core import device as registry

ROOT = Path(__file__).parents[1]
EPSILON = {
    mx.float16: 2.0**-10,
    mx.bfloat16: 2.0**-7,
    mx.float32: 2.0**-23,
    mx.float64: 2.0**-52,
    mx.complex64: 2.0**-23,
    mx.complex128: 2.0**-52,
}
FLOATS = [mx.float32, mx.float16, mx.bfloat16]
LAYOUTS = ["contiguous", "transposed", "stepped", "reversed", "offset", "broadcast"]
on_every_device = pytest.mark.usefixtures("device")


def values(a):
    """An array's values in NumPy: bfloat16 as float32."""
    if a.dtype is mx.bfloat16:
        return (np.array(a.view(mx.uint16)).astype(np.uint32) << 16).view(np.float32)
    return np.array(a)


def wide(a):
    return values(a).astype(np.complex128 if a.dtype.kind == "c" else np.float64)


def sample(shape, dtype=mx.float32, seed=0, low=-2, high=2):
    """An evaluated array of random values."""
    rng = np.random.default_rng(seed)
    if dtype.kind in "bui":
        data = rng.integers(0 if dtype.kind != "i" else -9, 2 if dtype.kind == "b" else 10, shape)
    else:
        data = rng.uniform(low, high, shape)
        data = data + 1j * rng.uniform(low, high, shape) if dtype.kind == "c" else data
    with mx.stream(mx.cpu):
        a = mx.array(data, dtype)
        mx.eval(a)
    return a


def resident(shape, dtype=mx.float32, seed=0):
    """A sample in the default device's memory."""
    mx.eval(a := sample(shape, dtype, seed) * 1)
    return a


def laid_out(shape, layout, dtype=mx.float32, seed=0):
    """A sample of that shape, as a view with that layout."""
    if not shape or layout == "contiguous":
        return sample(shape, dtype, seed)
    if layout == "transposed":
        return sample(shape[::-1], dtype, seed).T
    if layout == "broadcast":
        return mx.broadcast_to(sample(shape[1:], dtype, seed), shape)
    larger = sample((*shape[:-1], 2 * shape[-1] + 1), dtype, seed)
    index = {
        "stepped": slice(1, None, 2),
        "reversed": slice(-2, None, -2),
        "offset": slice(1, shape[-1] + 1),
    }
    return larger[..., index[layout]]


def assert_close(got, expected, epsilons=4, dtype=None):
    """Within that many epsilons of the dtype, relative to max(1, |expected|); integers exactly."""
    expected = np.asarray(expected)
    assert got.shape == expected.shape
    assert dtype is None or got.dtype is dtype
    if got.dtype not in EPSILON:
        return np.testing.assert_array_equal(values(got), expected)
    tolerance = epsilons * EPSILON[got.dtype]
    np.testing.assert_allclose(wide(got), expected, rtol=tolerance, atol=tolerance)


def assert_same_bits(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    x, y = values(a), values(b)
    np.testing.assert_array_equal(x, y)
    if a.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(x) & ~np.isnan(x), np.signbit(y) & ~np.isnan(y))


def launches(*arrays):
    """How many kernels the default device runs to evaluate the arrays."""
    backend = registry.backend(None)
    before = backend.launches
    mx.eval(arrays)
    return backend.launches - before


def active_memory():
    """The bytes in use, without those of arrays that earlier tests left in cycles."""
    gc.collect()
    return mx.get_active_memory()


def extra_peak(work):
    """The bytes that `work` holds at most, beyond those held before it."""
    before = active_memory()
    mx.reset_peak_memory()
    work()
    return mx.get_peak_memory() - before


def need(dtype):
    """Skips the test where the default device lacks the dtype."""
    if dtype in (mx.float64, mx.complex128) and registry.backend(None).lacks_float64:
        pytest.skip("Metal has no float64.")


def run(*command, check=True, timeout=540, cwd=ROOT, **variables):
    """Runs a program with those environment variables."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    done = subprocess.run(
        list(map(str, command)),
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def run_python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def run_script(text, **options):
    return run_python("-c", textwrap.dedent(text), **options)
