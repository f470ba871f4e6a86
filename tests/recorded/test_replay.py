import inspect
import zlib

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers, utils
from nuvec.core import device as registry
from tests import devices
from tests.recorded import cases, record
from tests.recorded.differences import reason

FIXTURE = record.read()
EPSILON = {"float16": 2**-10, "bfloat16": 2**-7}
# Per group, in epsilons of the result's dtype. MLX computes float64 in part as float32.
TOLERANCE = dict.fromkeys(
    ("eigh", "svd", "norm", "pinv", "stft", "random", "power", "fast", "quantized_matmul"), 64
)


def compare(got, expected, epsilons):
    if isinstance(expected, dict):
        assert isinstance(got, dict), got
        assert (got["dtype"], got["shape"]) == (expected["dtype"], expected["shape"])
        if "int" in expected["dtype"] or expected["dtype"] == "bool":
            assert got["values"] == expected["values"]
        else:
            half = EPSILON.get(expected["dtype"])
            limit = 2 * half if half else epsilons * 2**-23
            np.testing.assert_allclose(got["values"], expected["values"], limit / 2, limit / 2)
    elif isinstance(expected, list):
        assert isinstance(got, list), got
        for pair in zip(got, expected, strict=True):
            compare(*pair, epsilons)
    elif isinstance(expected, str) and expected.startswith("raises "):
        assert isinstance(got, str) and expected.split()[1] in got.split()
    else:
        assert got == expected


def disagreements(name, group, layout):
    run, found = cases.runner(mx, nn, optimizers, utils, layout), {}
    for case in group:
        expected = FIXTURE["results"][case]
        if "float64" in case and registry.backend(None).lacks_float64:
            continue
        got = run(case)
        try:
            compare(got, expected, TOLERANCE.get(name, 512 if name.startswith("nn ") else 32))
        except (AssertionError, ValueError):
            if reason(case, got, expected) is None:
                found[case] = (got, expected)
    return found


@pytest.mark.parametrize("name", cases.GROUPS)
def test_agrees_with_mlx(name, device):
    group, layouts = cases.GROUPS[name], list(cases.LAYOUTS)
    if devices.is_software():
        # Each new kernel takes a C++ compiler there, so the two share out a sample.
        if zlib.crc32(name.encode()) % 12 != device.index % 2:
            pytest.skip("A software GPU takes a sample.")
        group, layouts = group[:1], layouts[:1]
    for layout in layouts:
        assert disagreements(name, group, layout) == {}, layout


@pytest.mark.parametrize("path", FIXTURE["names"])
def test_every_name_of_mlx_is_there_and_takes_its_arguments(path):
    owner, problems = mx if path == "core" else getattr(mx, path.removeprefix("core.")), []
    assert FIXTURE["mlx"] == "0.32.4"
    assert [name for name in FIXTURE["names"][path] if not hasattr(owner, name)] == []
    for name, stated in FIXTURE["names"][path].items():
        if stated is not None and not name.startswith("_"):
            signature = inspect.signature(getattr(owner, name))
            try:
                signature.bind_partial(*range(stated[0]))
                signature.bind_partial(**dict.fromkeys(stated[1]))
            except TypeError as error:
                problems.append(f"{name}: {error}")
    assert problems == []
