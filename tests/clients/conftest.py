import importlib.util

import numpy as np
import pytest

import nuvec.as_mlx
from tests import devices
from tests.clients import RECORDED


@pytest.fixture(scope="session")
def mlx_lm():
    if not importlib.util.find_spec("mlx_lm"):
        devices.lacking("mlx-lm is not installed: pip install '.[reference]'")
    nuvec.as_mlx.install()
    return importlib.import_module("mlx_lm")


@pytest.fixture(scope="session")
def recorded():
    return dict(np.load(RECORDED))
