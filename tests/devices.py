"""The devices that tests run on. Each software GPU takes an index that no real one has."""

import os
import sys

import pytest

import nuvec as mx
from nuvec.base import config
from nuvec.core import device as registry
from nuvec.gpu.backend import GpuBackend
from tests.software import cuda, metal

SOFTWARE = {"software-cuda": (100, cuda.driver), "software-metal": (101, metal.driver)}
NAMES = ["cpu", "gpu", *SOFTWARE]
EVERY_CASE = False  # pytest's option of that name

_open_real = registry.openers[mx.gpu]


def _open(index):
    for number, make in SOFTWARE.values():
        if number == index:
            driver = make()
            # Every kernel that a test asks for is the one that runs.
            driver.kernels.always_wait = True
            return GpuBackend(index, driver)
    return _open_real(index)


registry.openers[mx.gpu] = _open


def lacking(reason):
    """Skips a test for want of a tool or a download. CI must have them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find(name):
    """The device of that name, or else the test is skipped."""
    if name == "cpu":
        return mx.Device(mx.cpu)
    if name in SOFTWARE:
        if sys.platform != "linux":
            pytest.skip("The software GPUs run on Linux.")
        if name == "software-metal" and not metal.is_available():
            lacking(f"The software Metal device needs {metal.NEEDS}.")
        return mx.Device(mx.gpu, SOFTWARE[name][0])
    try:
        return mx.default_stream(mx.gpu).device
    except RuntimeError as error:
        (pytest.fail if config.flag("NUVEC_REQUIRE_GPU") else pytest.skip)(str(error))


def is_software():
    return mx.default_device().index >= 100
