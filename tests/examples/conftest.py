import gc
import importlib
import importlib.util

import pytest

from tests import devices


@pytest.fixture(scope="session")
def reference():
    """PyTorch and transformers."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        devices.lacking("The examples' references are not installed: pip install '.[reference]'")
    modules = importlib.import_module("torch"), importlib.import_module("transformers")
    gc.freeze()
    return modules


@pytest.fixture
def published():
    """Finds a hub model, if the default device can run one."""

    def find(name):
        if devices.is_software():
            pytest.skip("A real model is too slow on a software GPU.")
        return devices.published(name)

    return find
