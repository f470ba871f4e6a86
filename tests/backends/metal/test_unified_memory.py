"""The CPU and the GPU share one buffer."""

import os

import numpy as np
import pytest

import nuvec as mx
from nuvec.core import device as registry
from tests import devices
from tests.helpers import active_memory, assert_close, extra_peak, run_script, sample, wide

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def on_the_host():
    with mx.stream(mx.cpu):
        return active_memory()


def address(a):
    return np.asarray(a).ctypes.data


class Foreign:
    """Shows nothing of an array but DLPack."""

    def __init__(self, a):
        self.__dlpack__, self.__dlpack_device__ = a.__dlpack__, a.__dlpack_device__


def test_a_result_is_read_in_place_and_donated_again_afterwards():
    a, before = mx.arange(5000.0), on_the_host()
    view = np.asarray(a)
    assert on_the_host() == before and mx.get_array_buffer_size(a) < 1.2 * a.nbytes
    a += 1
    assert a[7].item() == 8 and view[7] == 7
    assert mx.sum(a, stream=mx.cpu).item() == 5000 * 5001 / 2
    first = address(a)
    a += 1
    assert address(a) == first and a[7].item() == 9


def test_the_cpu_does_not_overwrite_what_the_gpu_has_yet_to_read(controls):
    a = mx.arange(8.0)
    mx.eval(a)
    controls.hold = 1
    doubled = a * 2
    mx.async_eval(doubled)
    a = mx.add(a, 100, stream=mx.cpu)
    assert a.tolist()[0] == 100
    controls.hold = 0
    assert doubled.tolist() == list(range(0, 16, 2))


def test_a_file_is_read_straight_into_the_gpus_buffers(tmp_path):
    saved = {"small": sample(100), "large": sample(30_000)}
    mx.save_safetensors(tmp_path / "w", saved)
    host, gpu = on_the_host(), active_memory()
    loaded = mx.load(tmp_path / "w.safetensors")
    mx.eval(loaded)
    places = {name: address(a) for name, a in loaded.items()}
    assert on_the_host() == host and 120_400 <= active_memory() - gpu < 130_000
    for name, a in loaded.items():
        assert extra_peak(lambda a=a: mx.eval(a.max())) < 400
        assert_close(a.max(), wide(saved[name]).max())
        assert address(a) == places[name]


def test_a_large_array_of_the_host_is_not_copied_and_counts_as_active(controls):
    a, before = sample(1 << 18), active_memory()
    place = address(a)
    assert_close(a[::4096] + 1, wide(a)[::4096] + 1)
    mx.synchronize()
    assert registry.backend(None).driver.memory.region(place)
    assert address(a) == place and active_memory() - before == a.nbytes
    del a
    assert active_memory() == before


def test_dlpack_passes_metal_buffers_both_ways(controls):
    a = (mx.arange(24.0).reshape(4, 6) + 1)[1:, 1::2]
    assert a.__dlpack_device__() == (8, mx.default_device().index)
    back = mx.from_dlpack(Foreign(a))
    expected = np.arange(1, 25).reshape(4, 6)[1:, 1::2]
    assert address(back) == address(a) == np.from_dlpack(a, device="cpu", copy=False).ctypes.data
    del a
    assert_close(back * 2, 2 * expected)


def test_a_private_buffer_is_copied(controls):
    a = mx.arange(6.0)[2:]
    mx.eval(a, a + 0)
    controls.hide = 1
    try:
        taken = mx.from_dlpack(Foreign(a))
    finally:
        controls.hide = 0
    assert taken.tolist() == [2, 3, 4, 5] and address(taken) != address(a)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_that_it_has_lost_the_gpus_memory():
    a = mx.arange(3) + 1
    assert a.tolist() == [1, 2, 3]
    if not (child := os.fork()):
        try:
            a.tolist()
        except RuntimeError as error:
            os._exit(7 if "forked" in str(error) else 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.long
def test_a_real_checkpoint_gives_the_cpus_text_and_is_held_once():
    folder = devices.published(SMOL)
    script = f"""
        import functools, runpy, sys
        sys.path.insert(0, "examples")
        import checkpoint, generate, tests.devices, nuvec as mx
        from nuvec.bench import footprint
        from tests.software import metal, metal_compiler

        def text(place):
            sys.argv[1:] = "--model", {str(folder)!r}, "--max-tokens=3", "--prompt=Hi"
            with mx.stream(place):
                runpy.run_path("examples/generate.py", run_name="__main__")

        metal_compiler.CHECKS_ALL = True
        gpu = tests.devices.find("software-metal")
        mx.eval(mx.ones(1, stream=gpu))
        # The tokenizer's 30 MB are not nuvec's.
        checkpoint.read_tokenizer = functools.cache(checkpoint.read_tokenizer)
        checkpoint.read_tokenizer(checkpoint.locate({str(folder)!r}))
        before = footprint.resident_bytes()
        text(gpu)
        print(footprint.peak_bytes() - before, len(metal.violations()))
        text(mx.cpu)
    """
    ours, figures, expected = run_script(script, timeout=1800).stdout.splitlines()
    peak, violations = map(int, figures.split())
    weights = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    assert ours == expected and len(ours) > 3 and not violations
    assert peak < 1.1 * weights
