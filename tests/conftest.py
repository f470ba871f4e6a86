import collections
import gc
import os
import sys
import zlib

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
from tests.software import metal, metal_compiler  # noqa: E402

# The tests that are about the drivers too: all in these folders, but for those of plain fusion.
ON_BOTH = ("backends", "gpu", "cuda", "schedule")
OF_FUSION = ("test_deferred.py", "test_epilogues.py", "test_fusion.py", "test_regions.py")


def _runs_on_both(item):
    is_fuzzer = item.originalname.startswith("test_random")
    return item.path.parent.name in ON_BOTH and (is_fuzzer or item.path.name not in OF_FUSION)


def pytest_addoption(parser):
    parser.addoption("--devices", default=",".join(devices.NAMES), help="the devices to test on")
    parser.addoption("--every-case", action="store_true", help="in place of samples; takes long")


def pytest_configure(config):
    devices.EVERY_CASE = metal_compiler.CHECKS_ALL = config.getoption("every_case")


def pytest_collection_modifyitems(config, items):
    """The software GPUs run the same kernels, so they take turns at the tests of operations.

    Of a test with many cases, most are left to `--every-case`.
    """
    cases = collections.defaultdict(lambda: collections.defaultdict(list))
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        name = given.get("device", given.get("gpu"))
        if name in list(devices.SOFTWARE) and not _runs_on_both(item):
            cases[item.path.name + item.originalname][name].append(item)
    dropped = set()
    for test, by_device in cases.items() if not devices.EVERY_CASE else ():
        every = [item for listed in by_device.values() for item in listed]
        dropped |= {item for item in every if item.get_closest_marker("many_kernels")}
        for turn, listed in enumerate(by_device.values(), zlib.crc32(test.encode())):
            turns = min(len(listed), 5) if len(listed) > 3 else len(by_device)
            dropped |= set(listed) - set(listed[turn % turns :: turns])
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    # Tests of memory collect garbage often, and would each time walk over all of this.
    gc.freeze()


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


@pytest.fixture
def on_the_cpu():
    with mx.stream(mx.cpu):
        yield
