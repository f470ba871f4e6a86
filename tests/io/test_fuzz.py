"""Damage to any file gives arrays or a RuntimeError that names it, and never anything else."""

import contextlib
import io
import json
import random
import re
import warnings

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import run_script
from tests.transforms.table import FUNCTIONS, inputs_of

pytestmark = pytest.mark.usefixtures("on_the_cpu")
ARRAYS = {"a": mx.array(np.ones((2, 32), np.float32)), "b": mx.array([1, 2])}
WRITERS = {
    "npy": lambda file: mx.save(file, ARRAYS["a"]),
    "npz": lambda file: mx.savez(file, **ARRAYS),
    "npz deflated": lambda file: mx.savez_compressed(file, **ARRAYS),
    "safetensors": lambda file: mx.save_safetensors(file, ARRAYS, {"k": "v"}),
    "gguf": lambda file: mx.save_gguf(file, ARRAYS, {"k": ["v"], "n": ARRAYS["b"]}),
}


def mutated(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    kind = rng.randrange(4)
    if kind == 0:
        return data[:at]
    data[at : at + (kind > 1)] = rng.choice([b"\0", b"\xff", b"\2", b"9", b"(", rng.randbytes(1)])
    return data


@pytest.mark.parametrize("name", WRITERS)
def test_bytes_that_were_changed_or_cut(name):
    file, rng, refused = io.BytesIO(), random.Random(0), 0
    WRITERS[name](file)
    for _ in range(1500):
        try:
            mx.eval(mx.load(io.BytesIO(mutated(file.getvalue(), rng)), name.split()[0]))
        except RuntimeError as error:
            assert str(error).startswith("[load] Cannot read the file: ")
            refused += 1
    assert 300 < refused < 1500


def test_numbers_that_were_changed_in_a_functions_graph():
    rng, refused = random.Random(0), 0
    for name in (
        "gather",
        "conv1d",
        "as_strided",
        "quantized_matmul",
        "slices",
        "fft",
        "qr",
        "attention",
    ):
        file, inputs = io.BytesIO(), inputs_of(mx.float32)
        mx.export_function(file, mx.grad(lambda a, b, f=FUNCTIONS[name]: f(a, b).sum()), *inputs)
        tensors, fields = mx.load(io.BytesIO(file.getvalue()), "safetensors", True)
        numbers = list(re.finditer(r"(?<=[\[ ])-?\d+(?=[,\]])", fields["graph"]))
        for spot in rng.choices(numbers, k=60):
            new = json.dumps(rng.choice([0, 1, 2, 5, -1, 999, 2**70, 0.5, None]))
            graph, changed = (
                fields["graph"][: spot.start()] + new + fields["graph"][spot.end() :],
                io.BytesIO(),
            )
            mx.save_safetensors(changed, tensors, fields | {"graph": graph})
            try:
                function = mx.import_function(io.BytesIO(changed.getvalue()))
            except RuntimeError as error:
                assert "Cannot read" in str(error)
                refused += 1
                continue
            with (
                contextlib.suppress(ValueError, RuntimeError),
                warnings.catch_warnings(action="ignore"),
            ):
                mx.eval(function(*inputs))
    assert refused > 200


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    script = f"""
        import os, resource, signal
        import nuvec as mx
        os.chdir({str(tmp_path)!r})
        savers = {{"a.npy": mx.save, "a.npz": mx.savez}}
        savers["a.gguf"] = lambda name, a: mx.save_gguf(name, {{"arr_0": a}})
        for name, save in savers.items():
            save(name, mx.array([7]))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for name, save in savers.items():
            try:
                save(name, mx.zeros(100_000))
            except RuntimeError as error:
                print("too large" in str(error), mx.load(name))
        print(len(os.listdir()))
    """
    lines = run_script(script, NUVEC_DEVICE="cpu").stdout.splitlines()
    assert [line.startswith("True") and "[7]" in line for line in lines[:3]] + lines[3:] == [
        True
    ] * 3 + ["3"]
