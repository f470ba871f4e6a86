import itertools
import re

import numpy as np
import pytest
import train
from training_run import TorchTrainer

import nuvec as mx
from tests import devices
from tests.helpers import ROOT, run_python

TEXT = ROOT / "LICENSE"


@pytest.mark.parametrize(
    "dtype, accumulate, tolerance", [(mx.float32, 2, 1e-3), (mx.bfloat16, 1, 5e-2)]
)
@pytest.mark.many_kernels
def test_the_first_steps_agree_with_pytorch(reference, device, dtype, accumulate, tolerance):
    if devices.is_software() and dtype is mx.bfloat16:
        pytest.skip("A software GPU takes a sample.")
    width, layers, context, size, steps = (
        (32, 1, 12, 2, 2) if devices.is_software() else (128, 2, 64, 16, 12)
    )
    mx.random.seed(0)
    model = train.Transformer(width, layers, context)
    batches = list(itertools.islice(train.batches(TEXT.read_bytes(), size, context, 0), steps))
    peer = TorchTrainer(reference[0], model, 2e-3, "cpu", False)
    step = train.Trainer(model, 2e-3, dtype, accumulate)
    got, expected = ([float(s(batch)) for batch in batches] for s in (step, peer))
    np.testing.assert_allclose(got, expected, atol=tolerance, rtol=0)
    assert model.head.weight.dtype is mx.float32


def command(*options, **more):
    sizes = ("--width=64", "--context=32", "--validation=0.1")
    return run_python("examples/train.py", TEXT, *sizes, *options, **more)


def test_the_command_learns_and_resumes_exactly(tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    printed = command("--steps=40", "--output", whole).stdout
    for label in ("loss", "validation"):
        first, *_, last = map(float, re.findall(rf"{label} (\S+)", printed))
        assert first > 5 and last < 4.5
    command("--steps=17", "--output", parts)
    command("--steps=40", "--output", parts, "--resume")
    assert (whole / "model.safetensors").read_bytes() == (parts / "model.safetensors").read_bytes()
    assert float(re.findall(r"loss (\S+)", command("--steps=1", "--model", whole).stdout)[0]) < 3.6
    for change, told in (
        ("--seed=1", "has seed 0, and this run 1"),
        ("--layers=1", "another model"),
    ):
        assert told in command("--output", parts, "--resume", change, check=False).stderr


def test_a_text_that_is_too_short_is_refused(tmp_path):
    (tmp_path / "short.txt").write_text("abc")
    done = run_python("examples/train.py", tmp_path / "short.txt", check=False)
    assert done.returncode == 1 and "short.txt has 3 bytes" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_not_learnt(tmp_path, encoding):
    (tmp_path / "text").write_bytes("Grüße\r\n".encode(encoding))
    assert train.read_bytes(tmp_path / "text") == "Grüße\r\n".encode()
