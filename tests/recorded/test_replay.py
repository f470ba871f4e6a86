import json

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers, utils
from tests.recorded import cases
from tests.recorded.record import FIXTURE

RECORDED = json.loads(FIXTURE.read_text())["results"]
TOLERANCE = {"float32": 2e-6, "complex64": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}


def compare(got, expected):
    if isinstance(expected, dict):
        assert (got["dtype"], got["shape"]) == (expected["dtype"], expected["shape"])
        if tolerance := TOLERANCE.get(expected["dtype"]):
            np.testing.assert_allclose(
                got["values"], expected["values"], rtol=tolerance, atol=tolerance
            )
        else:
            assert got["values"] == expected["values"]
    elif isinstance(expected, list):
        assert isinstance(got, list), got
        for pair in zip(got, expected, strict=True):
            compare(*pair)
    else:
        assert got == expected


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case[:60])
def test_agrees_with_mlx(case, device):
    compare(cases.run(case, mx, nn, optimizers, utils), RECORDED[case])
