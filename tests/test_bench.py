import json

import pytest

import nuvec
from nuvec.bench import cases, measure
from nuvec.bench.contender import Contender
from tests.helpers import run_python


def test_the_command_measures_beside_a_peer():
    done = run_python("-m", "nuvec.bench", "sum-rows", "--device=cpu", "--against=numpy", "--json")
    (row,) = json.loads(done.stdout)["results"]
    assert row["ratio"] == pytest.approx(row["peers"]["numpy"] / row["seconds"])


def test_a_wrong_result_is_not_timed():
    class Wrong(Contender):
        def chain(self, values):
            return super().chain(values * 1.001)

    with nuvec.stream(nuvec.cpu), pytest.raises(RuntimeError, match="chain is wrong"):
        measure.checked(Wrong(nuvec, "cpu"), "chain", cases.chain_case("cpu"))
