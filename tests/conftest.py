import os
import sys

import pytest

from tests.software import toolchain

os.environ["XDG_CACHE_HOME"], _cache = str(toolchain.CACHE), os.environ.get("XDG_CACHE_HOME")
# Downloaded models stay where the user keeps them.
os.environ.setdefault(
    "HF_HOME", os.path.join(_cache or os.path.expanduser("~/.cache"), "huggingface")
)
os.environ.setdefault("NUVEC_JIT", "wait")
# Else JAX takes three quarters of a GPU's memory from the tests that run beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import nuvec as mx  # noqa: E402
from tests import devices  # noqa: E402
from tests.software import metal  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--devices", default=",".join(devices.NAMES), help="the devices to test on")


def pytest_terminal_summary(terminalreporter):
    if sys.platform == "linux" and not metal.is_available():
        terminalreporter.write_line(
            f"Metal was not tested: its software device needs {metal.NEEDS}."
        )


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("devices").split(",")
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", names, indirect=True)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [name for name in names if name != "cpu"], indirect=True)


def _as_default(name):
    found = devices.find(name)
    with mx.stream(found):
        yield found
        mx.synchronize()
    assert name != "software-metal" or metal.violations() == []


@pytest.fixture
def device(request):
    """Runs a test on each device, as the default one."""
    yield from _as_default(request.param)


@pytest.fixture
def gpu(request):
    """Runs a test on each GPU, real or software, as the default device."""
    yield from _as_default(request.param)
