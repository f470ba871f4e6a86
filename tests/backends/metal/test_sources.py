"""The shaders and the stand-ins, held against what can be known of Metal without a Mac."""

import ast
import os
import re
import subprocess
import sys
import zipfile

import pytest

from nuvec.backends.gpu.shader import by_family, in_namespace, read
from nuvec.backends.metal import source
from nuvec.backends.metal.driver import MetalDriver
from tests import devices
from tests.backends.gpu.generated import generated_shaders
from tests.helpers import run_python, run_script
from tests.software import metal, metal_compiler, toolchain
from tests.software.metal_language import APPLE

HEADER = (APPLE / "Metal" / "Metal.h").read_text()
TYPES = {
    "void": "v",
    "void*": "^v",
    "const void*": "^v",
    "BOOL": "Z",
    "double": "d",
    "NSUInteger": "Q",
    "uint64_t": "Q",
    "NSInteger": "q",
    "MTLSize": "{MTLSize=QQQ}",
    "NSError**": "^@",
}


@pytest.fixture(scope="module")
def apples_list():
    """PyObjC's metadata, which is generated from Apple's headers."""
    folder = toolchain.CACHE / f"pyobjc-{os.environ.get('PYTEST_XDIST_WORKER')}"
    if not list(folder.glob("*.whl")):
        options = [
            "--no-deps",
            "--only-binary=:all:",
            "--platform=macosx_10_9_universal2",
            "--python-version=3.11",
            "--retries=1",
        ]
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "download",
                *options,
                "-d",
                folder,
                "pyobjc-framework-Metal",
            ],
            capture_output=True,
        )
        if done.returncode:
            devices.lacking("pyobjc-framework-Metal could not be downloaded.")
    return zipfile.ZipFile(next(folder.glob("*.whl"))).read("Metal/_metadata.py").decode()


def test_the_constants_are_apples(apples_list):
    ours = re.findall(r"^  (MTL\w+) = (\d+),", HEADER, re.MULTILINE)
    assert len(ours) >= 10
    assert [name for name, value in ours if f"${name}@{value}$" not in apples_list] == []


def encoded(kind):
    kind = " ".join(kind.split())
    return "@?" if "^" in kind else TYPES.get(kind, "@")


def test_the_selectors_and_their_types_are_apples(apples_list):
    theirs = {}
    for call in ast.walk(ast.parse(apples_list)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "r":
            theirs[call.args[1].value.decode()] = eval(
                ast.unparse(call.args[2]),
                {"sel32or64": lambda a, b: b, "selAorI": lambda a, b: a, "objc": Anything()},
            )
    kind = r"\(((?:[^()]|\([^()]*\))*)\)"
    methods = re.findall(rf"^- {kind}([^;]*);", HEADER[HEADER.index("@protocol") :], re.MULTILINE)
    assert len(methods) >= 35
    for result, rest in methods:
        parts = re.findall(rf"(\w+):\s*{kind}", rest)
        selector = "".join(f"{name}:" for name, _ in parts) or rest
        known = theirs[selector]
        assert known["retval"]["type"].decode() == encoded(result), selector
        assert [known["arguments"][2 + i]["type"].decode() for i in range(len(parts))] == [
            encoded(t) for _, t in parts
        ], selector
        assert known["retval"].get("already_retained", False) == selector.startswith("new"), (
            selector
        )


class Anything:
    def __getattr__(self, name):
        return b""


def build_shaders(folder, **variables):
    return run_python(
        "setup.py", "-q", "build_shaders", "--output", folder, check=False, **variables
    )


def test_the_build_precompiles_each_family_and_drops_a_stale_library(tmp_path):
    (tmp_path / "kernels-old.metallib").touch()
    assert build_shaders(tmp_path, **metal.with_xcrun()).returncode == 0
    found = {path.name: path.read_text().count("\nkernel void ") for path in tmp_path.iterdir()}
    families = by_family(source.precompiled())
    assert found == {source.library_name(name): len(shaders) for name, shaders in families.items()}


@pytest.mark.parametrize("strict", ["", "1"])
def test_a_bad_family_fails_only_a_strict_build(tmp_path, strict):
    variables = {"SOFTWARE_REJECTS": "fourier_pass", "NUVEC_STRICT_SHADERS": strict}
    done = build_shaders(tmp_path, **metal.with_xcrun(), **variables)
    assert done.returncode == bool(strict)
    assert "fft kernels are left" in done.stderr and "fourier_pass is bad" in done.stderr
    told = MetalDriver(0, metal.shim(), tmp_path).libraries()["precompiled shaders"]
    assert told == "not built, so these compile at run time: fft"


def test_a_missing_compiler_is_no_failure(tmp_path):
    (tmp_path / "xcrun").write_text("#!/bin/sh\nexit 72\n")
    (tmp_path / "xcrun").chmod(0o755)
    done = build_shaders(tmp_path / "out", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 0 and "compile at run time" in done.stderr


def test_the_kernels_that_shader_validation_skips_are_those_above_16_kib():
    shaders = {*source.precompiled(), *generated_shaders(False, source.precompiled())}
    shaders = [shader for shader in shaders if shader.scratch != ("uint", "1")]
    claims = [
        f"static_assert((sizeof({s.scratch[0]}) * ({s.scratch[1]}) > 16384) == "
        f'{str(bool(devices.ABOVE_16_KIB.match(s.name))).lower()}, "{s.name}");\n'
        for s in shaders
    ]
    files = [name for shader in shaders for name in shader.files]
    metal_compiler.build(read("prelude_metal.h") + in_namespace(files, "".join(claims)))


def test_on_macos_the_build_has_the_shim_and_targets_one_architecture():
    script = """
        import os, platform, runpy, sysconfig
        setup = runpy.run_path("setup.py")["metal_shim"].__globals__
        setup["MACOS"], platform.machine = True, lambda: "arm64"
        sysconfig.get_config_vars()["MACOSX_DEPLOYMENT_TARGET"] = "10.13"
        setup["target_this_mac"]()
        (shim,), neon = setup["metal_shim"](), setup["kernel_libraries"]()[0]
        print(os.environ["ARCHFLAGS"], os.environ["MACOSX_DEPLOYMENT_TARGET"])
        print(*shim.sources, *shim.extra_link_args[1::2], neon.name, neon.extra_link_args[-1])
    """
    assert run_script(script).stdout.splitlines() == [
        "-arch arm64 11.0",
        "objc/shim.m Foundation Metal CoreGraphics nuvec.backends.cpu._kernels_neon Accelerate",
    ]
