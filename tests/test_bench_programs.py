"""The benchmark of whole programs: its programs, its shapes and its verdicts."""

import importlib.util
import math

import pytest

import nuvec as mx
from nuvec.bench import measure
from nuvec.bench.programs import contest, entrant, inputs, table
from tests import devices


@pytest.fixture
def beside_peers():
    if not all(map(importlib.util.find_spec, ("torch", "jax"))):
        devices.lacking("PyTorch or JAX is not installed.")
    with mx.stream(mx.cpu):
        yield


def first_step(way, case):
    ((_, results),) = entrant.modes(measure.contender_of(way.library, "cpu"), way, case).values()
    return results()


def dtypes(name):
    """A network takes seconds, and its batch norms of six values would need float32 anyway.

    MobileNet has ResNet's training step, and inference has its layers.
    """
    if not {"side", "layers"} & table.PROGRAMS[name].sizes.keys():
        return table.PROGRAMS[name].tolerances
    return ["float32"] * (devices.EVERY_CASE or name != "resnet-training")


@pytest.mark.parametrize(
    "name, dtype", [(name, d) for name in table.PROGRAMS for d in dtypes(name)]
)
def test_each_program_agrees_with_its_peer(beside_peers, name, dtype):
    case = table.drawn(name, "cpu", seed=0).shrunk(100)._replace(dtype=dtype)
    expected = entrant.reference(case)
    for way in contest.OURS:
        error = entrant.checked_error(way, case, first_step(way, case), expected)
        assert error <= table.PROGRAMS[name].tolerances[dtype]


def test_a_program_that_computes_something_else_is_refused(beside_peers, monkeypatch):
    case = table.usual("stencil", "cpu").shrunk(100)
    expected = entrant.reference(case)
    monkeypatch.setattr(inputs, "STENCIL_STEPS", 19)
    with pytest.raises(RuntimeError, match=r"stencil \(output\) is wrong"):
        entrant.checked_error(contest.EAGER, case, first_step(contest.EAGER, case), expected)


def test_the_optimizer_has_the_parameters_of_resnet_50():
    shapes = list(inputs.resnet50(**table.usual("clipped-adamw", "gpu").sizes))
    assert (len(shapes), sum(map(math.prod, shapes))) == (161, 25_557_032)


@pytest.mark.parametrize("device_name", ["cpu", "gpu"])
@pytest.mark.parametrize("name", table.PROGRAMS)
def test_a_seed_draws_sizes_that_are_near_the_usual_and_not_round(name, device_name):
    usual = table.usual(name, device_name)
    cases = [table.drawn(name, device_name, seed) for seed in range(30)]
    assert cases[0] == table.drawn(name, device_name, 0) != cases[1]
    assert {case.dtype for case in cases} == table.PROGRAMS[name].tolerances.keys()
    for case in cases:
        assert case.target == 0.85 * usual.target
        for key, size in case.sizes.items():
            assert 0.5 <= size / usual.sizes[key] <= 2 and size % 4 and size % 5


@pytest.mark.parametrize(
    ("name", "way", "change", "missed"),
    [
        ("forces", "nuvec", {}, []),
        ("forces", "torch", {"seconds": 0.9}, ["speed"]),
        ("forces", "nuvec", {"seconds": 1.2}, ["speed"]),
        ("clipped-adamw", "nuvec", {"seconds": 1.2}, []),
        ("forces", "nuvec compiled", {"seconds": 1.04}, ["compile"]),
        ("forces", "nuvec", {"peak_bytes": 101}, ["memory"]),
        ("forces", "nuvec compiled", {"first_call": 2.1}, ["first call"]),
        ("neural-ode", "jax compiled", {"seconds": 0.7}, ["speed"]),
        ("neural-ode", "nuvec", {"first_call": 1.9}, []),
        ("neural-ode", "nuvec", {"first_call": 2.1}, ["first call"]),
    ],
)
def test_a_verdict_names_the_targets_that_are_missed(name, way, change, missed):
    figures = {
        "nuvec": {"seconds": 1, "peak_bytes": 100, "first_call": 1},
        "nuvec compiled": {"seconds": 1, "peak_bytes": 100, "first_call": 1},
        "torch": {"seconds": 3, "peak_bytes": 300},
        "torch compiled": {"seconds": 1.1, "peak_bytes": 100, "first_call": 10},
        "jax compiled": {"seconds": 0.9, "peak_bytes": None, "first_call": 2},
    }
    figures[way] |= change
    verdict = contest.verdict(table.usual(name, "gpu"), figures)
    assert (verdict["missed"], verdict["met"]) == (missed, not missed)
