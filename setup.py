"""Builds the Cython modules, the CPU kernels per vector level, and on macOS the Metal parts."""

import importlib
import itertools
import multiprocessing
import os
import platform
import runpy
import shutil
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from Cython.Build import cythonize
from setuptools import Command, Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

GENERATED = Path("build/generated")
MACOS = sys.platform == "darwin"
INCLUDES = ["nuvec/core", "nuvec/runtime", "objc", "shaders/shared", str(GENERATED)]
JOBS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Fusion keeps every bit only while the compiler contracts nothing and reorders nothing.
FLAGS = ["-std=c++17", "-g0", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-pthread"]
KERNEL_FLAGS = [
    *("-O3", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-fvisibility=hidden"),
    *("-Wno-unused-local-typedefs", "-Wno-psabi", "-Wno-bool-compare", "-Wno-int-in-bool-context"),
    *(
        "-Wno-unknown-warning-option",
        "-Wno-unknown-pragmas",
        "-Wno-pass-failed",
        "-Wno-uninitialized",
    ),
]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
LEVELS = {
    "x86_64": {"avx512": AVX512, "avx2": AVX2},
    "aarch64": {"neon": ["-DNUVEC_NEON"]},
    "arm64": {"neon": ["-DNUVEC_NEON"]},
}
SIGNLESS = (
    *("Add", "Subtract", "Multiply", "Negative", "Square", "Equal", "NotEqual", "LeftShift"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseInvert"),
)


def loops() -> Iterator[tuple[str, str]]:
    """The name and the code of each element-wise loop. 16-bit floats use float32's loops.

    Where the sign makes no difference, a signed type has the code of its unsigned twin.
    """
    table = runpy.run_path("nuvec/base/elementwise.py")
    types = {n: t for n, t in table["VALUE_TYPES"].items() if n not in ("float16", "bfloat16")}
    unsigned = {name: types.get("u" + name, ctype) for name, ctype in types.items()}
    for op in table["OPS"].values():
        for name, ctype in types.items():
            text, label = op.expression(name[0]), f"{op.name}.{name}"
            if op.name == "AsType":
                for target in types:
                    result = (unsigned if name[0] in "bui" else types)[target]
                    yield f"{label}.{target}", f"SCALAR_LOOP({result}, {ctype}, {ctype}, ({text}))"
            elif (
                text is None
                or (op.promotion == "given" and name[0] != "u" and name != "complex128")
                or op.name == "Full"
            ):
                continue  # copies and selections move bits, so they need one loop per size
            elif op.vector and name == "float32":
                yield label, f"VECTOR_LOOP(({text}))"
            else:
                operand = unsigned[name] if text == "a" or op.name in SIGNLESS else ctype
                result = "bool" if op.promotion == "test" else operand
                first = "bool" if op.name == "Select" else operand
                yield label, f"SCALAR_LOOP({result}, {first}, {operand}, ({text}))"


def loop_table() -> str:
    """The text of `loops.inc`: each distinct loop once, after all of its names."""
    names: dict[str, str] = {}
    for name, code in loops():
        names[code] = f"{names.get(code, '')}{name} "
    return "".join(f'{{"{labels}", {code}}},\n' for code, labels in names.items())


def generate(name: str, text: str) -> None:
    path = GENERATED / name
    if not path.exists() or path.read_text() != text:
        GENERATED.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


def target_this_mac() -> None:
    """python.org's Python asks for both architectures, and for a macOS too old for C++17."""
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    oldest = str(sysconfig.get_config_var("MACOSX_DEPLOYMENT_TARGET") or "10")
    if int(oldest.partition(".")[0]) < 11:
        os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", "11.0")


def frameworks(*names: str) -> list[str]:
    return [word for name in names if MACOS for word in ("-framework", name)]


def metal_shim() -> list[Extension]:
    """A plain shared library. Without CoreGraphics, a process with no window may find no GPU."""
    shim = Extension(
        "nuvec.backends.metal._shim",
        ["objc/shim.m"],
        depends=["objc/shim.h"],
        extra_compile_args=[
            "-fno-objc-arc",
            "-Wno-deprecated-declarations",
            "-Wno-unguarded-availability-new",
        ],
        extra_link_args=frameworks("Foundation", "Metal", "CoreGraphics"),
    )
    return [shim] if MACOS else []


def kernel_libraries() -> list[Extension]:
    """Plain shared libraries, which `nuvec/backends/cpu/library.py` opens."""
    generate("loops.inc", loop_table())
    shared = files("shaders/shared/*")
    headers = files("nuvec/backends/cpu/kernels/*.h", "nuvec/core/*.h", "nuvec/runtime/*.h")
    sources = files("nuvec/backends/cpu/kernels/*.cpp")
    libraries = []
    for level, flags in {**LEVELS.get(platform.machine(), {}), "baseline": []}.items():
        # Each level compiles through a file of its own, so that the objects do not collide.
        generate(f"{level}.cpp", "".join(f'#include "{Path(name).name}"\n' for name in sources))
        libraries.append(
            Extension(
                f"nuvec.backends.cpu._kernels_{level}",
                [str(GENERATED / f"{level}.cpp")],
                include_dirs=["nuvec/backends/cpu/kernels", *INCLUDES],
                depends=[*sources, *headers, *shared, "nuvec/base/elementwise.py"],
                extra_compile_args=FLAGS + KERNEL_FLAGS + flags,
                extra_link_args=["-pthread", *frameworks("Accelerate")],
            )
        )
    return libraries


def cython_modules() -> list[Extension]:
    modules = [
        Extension(
            source.removesuffix(".pyx").replace(os.sep, "."),
            [source],
            language="c++",
            include_dirs=[os.path.dirname(source), *INCLUDES],
            depends=files(
                "nuvec/core/*.h", "nuvec/runtime/*.h", "objc/*.h", f"{os.path.dirname(source)}/*.h"
            ),
            extra_compile_args=[*FLAGS, "-O2"],
            extra_link_args=["-pthread"],
        )
        for source in files("nuvec/**/*.pyx")
    ]
    # A process that is spawned instead would run this file again.
    jobs = JOBS if multiprocessing.get_start_method() == "fork" else 0
    # Functions that bind take long to compile. Modules whose signatures users see turn them on.
    directives = {"language_level": 3, "cdivision": True, "auto_pickle": False, "binding": False}
    compiled: list[Extension] = cythonize(
        modules, build_dir="build/cython", nthreads=jobs, compiler_directives=directives
    )
    return compiled


def precompile_shaders(folder: Path) -> None:
    # An empty package stands in for nuvec, whose own __init__ needs what is being built.
    package = sys.modules.setdefault("nuvec", types.ModuleType("nuvec"))
    package.__path__ = [os.path.abspath("nuvec")]
    source = importlib.import_module("nuvec.backends.metal.source")
    if not source.has_compiler():
        print(
            "Apple's shader compiler was not found, so shaders will compile at run time. To get "
            "it: xcodebuild -downloadComponent MetalToolchain",
            file=sys.stderr,
        )
        return
    failures = source.precompile(folder)
    for family, message in failures.items():
        print(f"The {family} kernels are left to compile at run time. {message}", file=sys.stderr)
    # Users' own CI sets CI too, so this has a variable of its own.
    if failures and os.environ.get("NUVEC_STRICT_SHADERS") == "1":
        sys.exit(f"error: these kernels do not compile: {', '.join(failures)}")


class BuildInParallel(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or JOBS
        self.finished = itertools.count(1)

    def build_extension(self, ext: Extension) -> None:
        """Shows progress, also under `-q`, for the modules that were not up to date."""
        target = Path(self.get_ext_fullpath(ext.name))
        before = target.exists() and target.stat().st_mtime_ns
        super().build_extension(ext)
        number = next(self.finished)
        if target.stat().st_mtime_ns != before:
            print(f"[{number:2}/{len(self.extensions)}] Compiled {ext.name}\n", end="", flush=True)

    def run(self) -> None:
        super().run()
        if MACOS:
            precompile_shaders(Path(self.get_ext_fullpath("nuvec.backends.metal._shim")).parent)


class BuildShaders(Command):
    description = "precompile the Metal shaders"
    user_options: ClassVar[list[tuple[str, str | None, str]]] = [
        ("output=", None, "the folder for the library")
    ]

    def initialize_options(self) -> None:
        self.output = "nuvec/backends/metal"

    def finalize_options(self) -> None:
        pass

    def run(self) -> None:
        precompile_shaders(Path(self.output))


class BuildWithData(build_py):
    """Puts the shaders and the benchmark's peers inside the package, which reads them."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            for source, target in (("shaders", "shaders"), ("bench/peers", "bench/peers")):
                shutil.copytree(source, Path(self.build_lib, "nuvec", target), dirs_exist_ok=True)


if __name__ == "__main__":
    if MACOS:
        target_this_mac()
    only_shaders = "build_shaders" in sys.argv
    setup(
        ext_modules=[] if only_shaders else kernel_libraries() + metal_shim() + cython_modules(),
        cmdclass={
            "build_ext": BuildInParallel,
            "build_py": BuildWithData,
            "build_shaders": BuildShaders,
        },
    )
