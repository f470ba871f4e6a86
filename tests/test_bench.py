import pytest

import nuvec
from nuvec.bench import cases, measure
from nuvec.bench.contender import Contender


def test_a_wrong_result_is_not_timed():
    class Wrong(Contender):
        def chain(self, values):
            return super().chain(values * 1.001)

    with nuvec.stream(nuvec.cpu), pytest.raises(RuntimeError, match="chain is wrong"):
        measure.checked(Wrong(nuvec, "cpu"), "chain", cases.chain_case("cpu"))
