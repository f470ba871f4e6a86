import pytest

import nuvec as mx
from tests import devices
from tests.software import metal


@pytest.fixture(autouse=True)
def controls():
    """The software Metal device's counts and switches. It is also the default device."""
    with mx.stream(devices.find("software-metal")):
        mx.synchronize()
        yield metal.controls()
        mx.synchronize()
    assert metal.violations() == []
