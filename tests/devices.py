"""The devices that tests run on. Each software GPU takes an index that no real one has."""

import importlib
import os
import re
import sys

import pytest

import nuvec as mx
from nuvec.backends.gpu.cache import KernelCache
from nuvec.base import config
from nuvec.core import device as registry
from tests.software import cuda, metal

SOFTWARE = {"software-cuda": (100, cuda), "software-metal": (101, metal)}
NAMES = ["cpu", "gpu", *SOFTWARE]
EVERY_CASE = False  # pytest's option of that name

# Metal's shader validation doubles threadgroup memory, so these kernels cannot run under it.
ABOVE_16_KIB = re.compile(
    r"nuvec_(attention_(\w*tiled|simd|decode_\w+_w768)|qmm_\w+_64x64x32|sort_(move|short_uint64)"
    r"|\w+64_g\d_tiled)"
)

_open_real = registry.openers[mx.gpu]


def _open(index):
    for number, software in SOFTWARE.values():
        if number == index:
            driver = software.driver()
            # Every kernel that a test asks for is the one that runs.
            driver.kernels.always_wait = True
            return software.backend(index, driver)
    backend = _open_real(index)
    if os.environ.get("MTL_SHADER_VALIDATION") == "1":
        backend.driver.kernels = KernelCache(_skipping_large_kernels(backend.driver.build))
        backend.driver.kernels.always_wait = True
    return backend


def _skipping_large_kernels(build):
    def checked(shader):
        if ABOVE_16_KIB.match(shader.name):
            pytest.skip(f"{shader.name} needs too much threadgroup memory for shader validation.")
        return build(shader)

    return checked


registry.openers[mx.gpu] = _open


def lacking(reason):
    """Skips a test for want of a tool or a download. CI must have them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def published(name):
    """The folder of a hub model: in $NUVEC_TEST_MODELS if it is there."""
    local = os.path.join(os.environ.get("NUVEC_TEST_MODELS", "."), name.partition("/")[2])
    try:
        return importlib.import_module("checkpoint").locate(local if os.path.isdir(local) else name)
    except FileNotFoundError as error:
        lacking(str(error))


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


def takes_a_sample():
    """Whether the default device is to run only some of a test's cases."""
    return is_software() and not EVERY_CASE
