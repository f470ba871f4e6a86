"""NVRTC needs no GPU, so every kernel is compiled wherever it is installed."""

import collections
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import nuvec as mx
from nuvec import profile
from nuvec.backends.cuda import (
    attention,
    compiler,
    cusolver,
    libraries,
    panels,
    quantized,
    staged,
    thin,
)
from nuvec.backends.cuda.tilings import HOPPER, PORTABLE, SLICED
from nuvec.backends.gpu import attention as shared_attention
from nuvec.backends.gpu import kernels, tilings
from nuvec.core import device as registry
from tests import devices
from tests.backends.gpu.generated import generated_shaders
from tests.helpers import assert_close, run_python, run_script, sample, wide
from tests.ops.test_quantized import packed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux.")
FAMILIES = collections.defaultdict(list)
for shader in [
    *kernels.catalogue(True),
    *tilings.catalogue(PORTABLE + SLICED),
    *attention.catalogue(False),
    *shared_attention.catalogue(PORTABLE),
    *quantized.catalogue(),
    *staged.catalogue(False),
    *thin.catalogue(),
    *cusolver.catalogue(),
]:
    FAMILIES[shader.function].append(shader)


def compiles(shaders, architecture):
    binary = compiler.cached_binary(compiler.Nvrtc(), compiler.source(*shaders), architecture)
    return all(shader.name.encode() in binary for shader in shaders)


@pytest.mark.parametrize("turn, family", list(enumerate(FAMILIES)), ids=FAMILIES)
def test_nvrtc_compiles_every_kernel_family(turn, family):
    members = FAMILIES[family]
    assert compiles([members[turn % len(members)]], "sm_80")
    # The step shares no factor with the numbers of dtypes and variants.
    assert not devices.EVERY_CASE or compiles(members[:: 7 if len(members) > 8 else 1], "sm_90")


def test_nvrtc_compiles_the_kernels_for_hopper():
    shaders = [*attention.catalogue(True), *tilings.catalogue(HOPPER), *staged.catalogue(True)]
    by_family = {shader.function: shader for shader in shaders}
    assert compiles(shaders[::3] if devices.EVERY_CASE else by_family.values(), "sm_90a")


def test_nvrtc_compiles_every_generated_operation():
    catalogue = [members[0] for members in FAMILIES.values()]
    for turn, shader in enumerate(generated_shaders(True, catalogue)):
        # Assembling takes half the time, and can fail only for what threadgroups share.
        kind = "compute" if shader.family == "map" and not devices.EVERY_CASE else "sm"
        assert compiles([shader], f"{kind}_{(80, 90)[turn % 2]}")


@pytest.mark.parametrize(
    "known, expected",
    [((80, 90), "sm_90"), ((75, 80, 89), "compute_89"), ((80, 100), "compute_80")],
)
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx(known, expected):
    nvrtc = compiler.Nvrtc()
    assert {80, 90} <= set(nvrtc.architectures)
    nvrtc.architectures = known
    target, _ = compiler.target(nvrtc, 90)
    code = nvrtc.compile(compiler.source(kernels.random_bits("uint32", "int")), target)
    assert target == expected
    assert (f".target sm_{target[-2:]}".encode() in code[:500]) == (90 not in known)


def test_a_real_gpu_runs_that_ptx():
    devices.find("gpu")
    script = """
        from nuvec.backends.cuda import compiler
        compiler.target = lambda nvrtc, capability: ("compute_80", 80)
        import runpy
        runpy.run_module("nuvec.doctor", run_name="__main__")
    """
    assert "compiled_for: compute_80" in run_script(script).stdout


@pytest.mark.parametrize("version, suffix", [(12, "-cu12"), (13, ""), (14, "")])
def test_the_wheels_that_are_advised_suit_the_driver(version, suffix, monkeypatch):
    monkeypatch.setattr(libraries, "find", lambda *_: None)
    with pytest.raises(RuntimeError, match=f"pip install nvidia-cuda-nvrtc{suffix}$"):
        compiler.Nvrtc(version)
    driver = registry.backend(devices.find("software-cuda")).driver
    monkeypatch.setattr(driver, "_version", version)
    monkeypatch.setattr(driver, "solver", None)
    advised = [text.split()[-1] for text in driver.libraries().values()]
    assert advised.pop(1) == f"nvidia-cudnn{suffix or '-cu13'}"
    assert advised == [f"nvidia-{name}{suffix}" for name in ("cublas", "cufft", "cusolver")]


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    nvrtc, text = compiler.Nvrtc(), compiler.source(kernels.random_bits("uint32", "int"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    binary = compiler.cached_binary(nvrtc, text, "sm_80")
    (file,) = (tmp_path / "nuvec" / "cuda").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert compiler.cached_binary(nvrtc, text, "sm_80") == binary == file.read_bytes()[32:]
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(file))
    assert compiler.cached_binary(nvrtc, text, "sm_80") == binary


def test_the_cache_is_private_and_another_users_is_ignored(tmp_path, monkeypatch):
    class Counting:
        version, calls = "1", 0

        def compile(self, text, architecture):
            self.calls += 1
            return f"{text} {architecture}".encode()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder, counting = tmp_path / "nuvec" / "cuda", Counting()
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    for architecture in ("sm_80", "sm_90", "sm_80"):
        assert compiler.cached_binary(counting, "a", architecture) == f"a {architecture}".encode()
    assert (counting.calls, folder.stat().st_mode & 0o777) == (2, 0o700)
    counting.version = "2"
    assert compiler.cached_binary(counting, "a", "sm_80") and counting.calls == 3
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert compiler.cached_binary(counting, "a", "sm_80") == b"a sm_80" and counting.calls == 4


def test_processes_that_fill_and_damage_one_cache_all_get_whole_entries(tmp_path):
    script = """
        from pathlib import Path
        from nuvec.base import config
        from nuvec.backends.cuda import compiler
        cache = Path(config.cache_directory())

        class Repeating:
            version = "1"

            def compile(self, text, architecture):
                return text.encode() * 50_000

        for turn in range(300):
            text = str(turn % 3)
            assert compiler.cached_binary(Repeating(), text, "sm_80") == text.encode() * 50_000
            for entry in cache.glob("cuda/" + "?" * 64) if turn % 7 == 0 else ():
                entry.write_bytes(entry.read_bytes()[:999])
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_script(script, XDG_CACHE_HOME=str(tmp_path)), range(3)))
    assert len(list((tmp_path / "nuvec" / "cuda").iterdir())) == 3


def test_products_pass_without_the_vendor_library():
    devices.find("gpu")
    done = run_python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--devices=gpu",
        "tests/ops/test_matmul.py",
        NUVEC_PORTABLE="1",
    )
    assert " passed" in done.stdout


def test_a_gpu_in_use_raises_after_a_fork(gpu):
    script = f"""
        import os
        import nuvec as mx
        import tests.devices
        mx.set_default_device(mx.Device(mx.gpu, {gpu.index}))
        mx.eval(mx.ones(3))
        if os.fork() == 0:
            try:
                mx.eval(mx.ones(3))
            except RuntimeError as error:
                print(error, mx.ones(1, stream=mx.cpu).item(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert "forked" in (text := run_script(script).stdout) and text.endswith("1.0\n")
    assert mx.ones(1).item() == 1


def test_a_finalizer_compiles_a_kernel_while_the_interpreter_exits(tmp_path):
    script = """
        from nuvec.backends.gpu import kernels
        from nuvec.backends.cuda import compiler

        class Late:
            def __del__(self, nvrtc=compiler.Nvrtc(), shader=kernels.im2col(4, "int"), c=compiler):
                print(len(c.cached_binary(nvrtc, c.source(shader), "sm_80")) > 0, flush=True)

        late = Late()
    """
    done = run_script(script, XDG_CACHE_HOME=str(tmp_path))
    assert done.stdout == "True\n", done.stderr


class TiledBlas:
    """Takes the place of cuBLASLt, which a software GPU lacks."""

    def plan(self, planner, p, out_step):
        whole = planner.scratch(p.out.dtype, p.out.shape)
        planner.run("Matmul", [p.a, p.b], [whole])
        planner.copy(whole, p.out)


@pytest.mark.parametrize(
    "transposed, mode, bits, group", [(True, "nvfp4", 4, 16), (False, "affine", 3, 64)]
)
def test_a_packed_matrix_is_unpacked_in_panels(gpu, transposed, mode, bits, group, monkeypatch):
    backend, depth, columns = registry.backend(gpu), 64, 1344
    if backend.driver.info["driver"] != "cuda":
        pytest.skip("Only CUDA unpacks.")
    monkeypatch.setattr(panels, "PANEL_BYTES", 1024 * depth * 2)
    monkeypatch.setitem(panels.MANY_ROWS, False, 0)
    only = [panels.candidate(lambda: backend.driver.blas or TiledBlas(), False)]
    monkeypatch.setitem(backend.candidates, "QuantizedMatmul", only)
    shape = (columns, depth) if transposed else (depth, columns)
    (parts, w), x = (
        packed(shape, mode, bits, group, mx.bfloat16),
        sample((3, depth), mx.bfloat16) / 8,
    )
    options = {"transpose": transposed, "group_size": group, "bits": bits, "mode": mode}
    profile.reset()
    with profile.recording():
        mx.eval(got := mx.quantized_matmul(x, *parts, **options))
    assert [row.calls for row in profile.report() if "dequantize" in row.kernel] == [2]
    assert_close(got, wide(x) @ (w.T if transposed else w), 3)
