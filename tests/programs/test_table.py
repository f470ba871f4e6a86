"""No program takes more kernels or memory than `table.csv` says."""

import csv
from pathlib import Path

import pytest

from tests import devices
from tests.helpers import run_python


def counts(lines, label):
    return {
        (row["program"], column): int(row[column])
        for row in csv.DictReader(lines)
        for column in list(row)[2:]
        if row["back end"] == label
    }


@pytest.mark.parametrize("label", ["cpu", "cuda", "metal"])
def test_no_count_rises(label):
    devices.find(label if label == "cpu" else f"software-{label}")
    limits = counts(Path(__file__).with_name("table.csv").read_text().splitlines(), label)
    printed = run_python("-m", "tests.programs.measure", "--print", label).stdout
    found = counts(printed.splitlines(), label)
    advice = "If that is meant, run: python -m tests.programs.measure"
    assert found.keys() == limits.keys() and len(found) >= 80, advice
    assert {key: (limits[key], n) for key, n in found.items() if n > limits[key]} == {}, advice
