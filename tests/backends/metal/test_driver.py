import gc
import time

import llama
import numpy as np
import pytest
import train

import nuvec as mx
from nuvec.backends.gpu import kernels
from nuvec.backends.gpu.planner import GpuPlanner
from nuvec.backends.metal import memory, source
from nuvec.backends.metal.driver import MetalDriver
from nuvec.core import device as registry
from tests import devices
from tests.helpers import active_memory, sample, values
from tests.programs.programs import tiny_llama
from tests.software import metal

LAYERS = 2


def decoded_and_trained():
    tokens = list(llama.sample(tiny_llama(LAYERS, 32), list(range(10)), 3))
    step, batches = (
        train.Trainer(train.Transformer(32, 1, 9), 1e-2),
        train.batches(bytes(range(50)), 2, 9, 0),
    )
    return tokens, [step(next(batches)).item() for _ in range(2)]


@pytest.mark.parametrize("setting", ["", "off"])
def test_a_model_decodes_and_a_network_trains_as_on_the_cpu(controls, monkeypatch, setting):
    monkeypatch.setenv("NUVEC_METALLIB", setting)
    monkeypatch.setitem(devices.SOFTWARE, "another", (index := 102 + bool(setting), metal))
    from_files, from_source = controls.file_libraries, controls.source_libraries
    with mx.stream(mx.Device(mx.gpu, index)):
        tokens, losses = decoded_and_trained()
        loaded = registry.backend(None).driver.kernels.loaded
    generated = sum(shader not in source.precompiled() for shader in loaded)
    families = {shader.family for shader in loaded if shader in source.precompiled()}
    assert controls.file_libraries - from_files == len(families) * (setting != "off")
    assert controls.source_libraries - from_source == (len(loaded) if setting else generated)
    assert 0 < generated < len(loaded)
    with mx.stream(mx.cpu):
        expected_tokens, expected_losses = decoded_and_trained()
    assert tokens == expected_tokens
    np.testing.assert_allclose(losses, expected_losses, atol=1e-4)


def test_a_decoded_token_takes_few_dispatches_one_wait_and_no_new_buffer(controls, monkeypatch):
    driver, waits, tokens = (
        registry.backend(None).driver,
        set(),
        llama.sample(tiny_llama(LAYERS, 32), [1, 2, 3], 20),
    )
    for _ in range(6):
        next(tokens)
    wait = driver.wait
    monkeypatch.setattr(
        driver, "wait", lambda ticket, limit: (waits.add(ticket), wait(ticket, limit))[1]
    )
    mx.synchronize()
    waits.clear()
    dispatches, created, commits = controls.dispatches, controls.buffers_created, controls.commits
    for _ in range(8):
        next(tokens)
    assert len(waits) <= 8
    mx.synchronize()
    assert 8 * LAYERS < controls.dispatches - dispatches <= 8 * (16 * LAYERS + 6)
    assert controls.commits - commits <= 8 * 2
    assert controls.buffers_created == created


def test_barriers_stand_only_between_dependent_kernels(controls):
    a = sample((8, 8))
    mx.eval(a + 1)
    before = controls.barriers
    parts = [a.sum(0), a.sum(1), a @ a]
    mx.eval(parts)
    assert controls.barriers == before
    mx.eval((a @ a).sum(0))
    assert controls.barriers == before + 1


def test_a_failed_command_buffer_raises_and_the_process_goes_on(controls):
    safe = sample(8) * 2
    mx.eval(safe)
    controls.hold = controls.fail_next = 1
    lost = safe + 1
    mx.async_eval(lost)
    dependent = lost.sum()
    mx.async_eval(dependent)
    controls.hold = 0
    for use in (dependent.item, lost.tolist, lambda: mx.eval(lost * 2)):
        with pytest.raises(RuntimeError, match="Metal command buffer failed: Insufficient Memory"):
            use()
    np.testing.assert_array_equal(values(safe + 1), values(sample(8)) * 2 + 1)


def test_a_failure_is_followed_by_a_new_queue(controls):
    queues, controls.fail_next = controls.queues, 1
    with pytest.raises(RuntimeError, match="Insufficient Memory"):
        mx.eval(mx.ones(4))
    time.sleep(0.05)  # from now on the device ignores the old one
    assert [mx.ones(4).sum().item() for _ in range(2)] == [4, 4]
    assert controls.queues == queues + 1


def test_a_command_buffer_is_bounded_by_its_work(controls, monkeypatch):
    # The kernels are planned for their real sizes, and then run on one threadgroup.
    add = GpuPlanner.add
    monkeypatch.setattr(GpuPlanner, "add", lambda *given: add(*given[:4], 1, *given[5:]))
    for side, expected in ((61, 1), (1021, 6)):
        x = mx.zeros((side, side))
        mx.eval(x)
        before = controls.commits
        mx.eval(x @ x @ x @ x @ x @ x @ x)
        assert expected <= controls.commits - before <= expected + (side > 61)


def test_only_users_kernels_take_the_newest_language(controls):
    kernel = mx.fast.metal_kernel("newest", [], ["out"], "out[0] = 1;")
    sizes = {"grid": (1, 1, 1), "threadgroup": (1, 1, 1)}
    mx.eval(kernel(inputs=[], output_shapes=[(1,)], output_dtypes=[mx.int32], **sizes))
    assert controls.language == 4 << 16


def test_synchronize_reports_a_failure_once(controls):
    controls.fail_next = 1
    mx.async_eval(mx.ones(4))
    with pytest.raises(RuntimeError, match="Insufficient Memory"):
        mx.synchronize()
    assert mx.ones(4).sum().item() == 4


def test_buffers_stay_until_their_command_buffer_completes(controls):
    usual, controls.hold = mx.set_cache_limit(0), 1
    totals = [(mx.array(np.full(20_000, n, np.int32)) + 1).sum() for n in range(3)]
    for total in totals:
        mx.async_eval(total)
    controls.hold = 0
    assert [total.item() for total in totals] == [20_000, 40_000, 60_000]
    mx.set_cache_limit(usual)


def test_small_blocks_share_buffers_and_nothing_leaks(controls):
    def live():
        gc.collect()
        mx.clear_cache()
        time.sleep(0.05)  # the device's thread releases a command buffer after its handler
        return controls.buffers, controls.objects

    mx.eval(mx.ones(100))
    before = live()
    arrays = [mx.ones(100) for _ in range(1000)]
    mx.eval(arrays)
    assert controls.buffers - before[0] <= 2
    del arrays
    assert live() == before


def test_mapped_weights_are_read_in_place(tmp_path, controls):
    data = {
        "a": np.arange(30_000, dtype=np.int32),
        "b": np.arange(5, dtype=np.int32),
        "odd": np.arange(9, dtype=np.int32),
    }
    mx.save_safetensors(tmp_path / "w", {name: mx.array(a) for name, a in data.items()})
    before = active_memory()
    mapped = mx.load(tmp_path / "w.safetensors", mmap=True)
    assert {name: a.sum().item() for name, a in mapped.items()} == {
        name: a.sum() for name, a in data.items()
    }
    assert active_memory() - before < 1000
    buffers = controls.buffers
    changed = mapped.pop("a") + 1
    assert changed[-1].item() == 30_000
    del mapped, changed
    mx.clear_cache()
    mx.eval(mx.ones(1))
    assert controls.buffers < buffers


def test_the_wired_limit_bounds_the_resident_bytes(controls):
    mx.clear_cache()
    assert mx.set_wired_limit(2**29) == 0
    before, a = controls.resident, mx.ones(memory.SLAB)
    mx.eval(a)
    assert controls.resident - before == a.nbytes
    mx.set_wired_limit(memory.SLAB)
    assert controls.resident <= memory.SLAB
    assert (mx.set_wired_limit(0), controls.resident) == (memory.SLAB, 0)
    with pytest.raises(ValueError, match="set_wired_limit"):
        mx.set_wired_limit(2**50)


def test_float64_raises_at_the_call_and_names_the_way_out():
    a = mx.array([1.0], mx.float64)
    for use in (lambda: a + 1, lambda: a.astype(mx.float32), lambda: mx.ones(1).astype(mx.float64)):
        with pytest.raises(ValueError, match="stream=mx.cpu"):
            use()
    assert mx.add(a, 1, stream=mx.cpu).tolist() == [2]


def test_the_metal_namespace():
    assert (mx.metal.is_available(), mx.cuda.is_available()) == (True, False)
    assert mx.metal.device_info()["max_buffer_length"] == 2**28


def test_a_gpu_below_apple7_is_refused_with_the_reason(controls):
    controls.family = 5
    try:
        with pytest.raises(RuntimeError, match="Apple7"):
            metal.driver()
    finally:
        controls.family = 7


@pytest.mark.parametrize("content, words", [(None, "not built"), (b"damaged", "Invalid library")])
def test_without_a_usable_library_shaders_compile_at_run_time(tmp_path, content, words):
    if content:
        (tmp_path / source.library_name("indexing")).write_bytes(content)
    driver = MetalDriver(0, metal.shim(), tmp_path)
    assert words in driver.libraries()["precompiled shaders"]
    assert driver.build(kernels.random_bits("uint32", "int")).name == "nuvec_random_bits"
