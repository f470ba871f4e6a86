import inspect

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers, utils
from nuvec.core import device as registry
from tests import devices
from tests.helpers import ROOT
from tests.recorded import cases, differences, record

FIXTURE = record.read()
CASES = [(name, case) for name, group in cases.GROUPS.items() for case in group]
PARTS, SAMPLE = 6, (29, 5)  # a software GPU takes every 29th case, or every 5th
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


def agrees(name, got, expected):
    try:
        compare(got, expected, TOLERANCE.get(name, 512 if name.startswith("nn ") else 32))
    except (AssertionError, ValueError):
        return False
    return True


def disagreements(listed, layout):
    run, found = cases.runner(mx, nn, optimizers, utils, layout), {}
    for name, case in listed:
        if "float64" not in case or not registry.backend(None).lacks_float64:
            got, expected = run(case), differences.expected(case, FIXTURE["results"])
            if not agrees(name, got, expected):
                found[case] = (got, expected)
    return found


@pytest.mark.parametrize("part", range(PARTS))
def test_agrees_with_mlx(part, device):
    listed, layouts = CASES[part::PARTS], list(cases.LAYOUTS)
    if devices.is_software():
        # Each new kernel takes a C++ compiler there.
        listed, layouts = listed[:: SAMPLE[devices.EVERY_CASE]], layouts[:1]
    for layout in layouts:
        assert disagreements(listed, layout) == {}, layout


def test_each_listed_difference_is_one():
    groups, recorded = {case: name for name, case in CASES}, FIXTURE["results"]
    for case in differences.OUTCOMES:
        assert not agrees(groups[case], differences.expected(case, recorded), recorded[case]), case


def test_the_docs_count_the_cases():
    text = " ".join((ROOT / "docs/differences.md").read_text().split())
    assert f"{len(CASES):,} cases" in text and f"In {len(differences.OUTCOMES)} of them" in text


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
