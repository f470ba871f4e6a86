import gc
import importlib
import importlib.util
import os

import checkpoint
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
    """Finds a hub model for the default device: in $NUVEC_TEST_MODELS if it is there."""

    def find(name):
        if devices.is_software():
            pytest.skip("A real model is too slow on a software GPU.")
        local = os.path.join(os.environ.get("NUVEC_TEST_MODELS", "."), name.partition("/")[2])
        try:
            return checkpoint.locate(local if os.path.isdir(local) else name)
        except FileNotFoundError as error:
            devices.lacking(str(error))

    return find
