"""The errors that docs/limits.md publishes hold on a sample."""

import re

import accuracy
import numpy as np

from tests import devices
from tests.helpers import ROOT


def test_no_function_is_worse_than_published(device):
    rows = re.findall(r"`(\w+)` \| ([\d.]+) \| ([\d.]+) \|", (ROOT / "docs/limits.md").read_text())
    # Another C library or vector level rounds otherwise, and other arguments are drawn.
    limits = {name: 1.3 * max(map(float, errors)) + 0.5 for name, *errors in rows}
    found = accuracy.worst(2**32 // (3001 if devices.is_software() else 100_003))
    assert found.keys() == limits.keys()
    assert {name: error for name, error in found.items() if error > limits[name]} == {}


def test_the_measure_counts_last_places_and_wrong_kinds():
    got = np.array([1 + 2**-22, np.inf, np.nan], np.float32)
    assert accuracy.ulps("", got, np.array([1, 1e39, np.nan])) == 2
    assert accuracy.ulps("", got, np.array([1, 1e38, np.nan])) == np.inf
    assert accuracy.ulps("", got, np.array([1, 1e39, 0])) == np.inf
