"""What holds for every primitive in the registry."""

import pytest

import nuvec as mx
import nuvec.distributed
import nuvec.transforms.control  # noqa: F401 (they define primitives)
from nuvec.core import device as registry
from nuvec.core.primitive import PRIMITIVES, Kind, Primitive
from nuvec.ops.primitive import apply

STRUCTURE = {"Compiled", "Output", "Placeholder"}
IN_FILES_ONLY = {"Checkpoint", "Operation"}
WITHOUT_ARRAY_INPUTS = {"Arange", "Decode", "Load"}


def lacking(*rules):
    missing = {n for n, p in PRIMITIVES.items() if not any(getattr(p, rule) for rule in rules)}
    return missing - STRUCTURE


def test_each_checks_its_inputs():
    assert lacking("outputs", "rebuild") == {"Call"}  # its function has run already


def test_each_has_a_derivative_or_says_that_none_passes():
    assert lacking("vjp", "jvp", "composed", "differentiable") == IN_FILES_ONLY


def test_each_has_a_batching_rule():
    assert lacking("batch") == IN_FILES_ONLY | WITHOUT_ARRAY_INPUTS


def test_a_file_may_hold_all_but_these():
    refused = {name for name, p in PRIMITIVES.items() if p.unexportable}
    assert refused - STRUCTURE == {"Call", "UserKernel", "Communication", *WITHOUT_ARRAY_INPUTS}


def test_parameters_have_names():
    assert all(p.params is None or p.params._fields for p in PRIMITIVES.values())


def test_each_has_a_kernel_or_a_composed_form(device):
    candidates = registry.backend(device).candidates
    needed = {
        n
        for n, p in PRIMITIVES.items()
        if p.kind in (Kind.KERNEL, Kind.MATMUL, Kind.GATHER) and p.composed is None
    }
    elsewhere = {"UserKernel"} if device == mx.cpu else {"Decode", "Load"}
    assert needed - candidates.keys() - IN_FILES_ONLY == elsewhere
    steps_of_others = {"RowOffsets"} if device == mx.cpu else {"Im2col", "RowOffsets"}
    assert candidates.keys() - PRIMITIVES.keys() == steps_of_others


def test_a_name_is_taken_once():
    with pytest.raises(ValueError, match="Matmul already"):
        Primitive("Matmul")


def test_inputs_that_would_take_a_kernel_outside_its_buffers_are_refused():
    with pytest.raises(ValueError, match=r"Matmul.*\(2, 3\).*\(4, 2\)"):
        apply(PRIMITIVES["Matmul"], [mx.ones((2, 3)), mx.ones((4, 2))])
