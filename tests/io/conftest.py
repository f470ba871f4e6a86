import pytest

import nuvec as mx


@pytest.fixture
def on_the_cpu():
    with mx.stream(mx.cpu):
        yield
