"""Builds the software devices and their kernels, each once: results are kept by their hash."""

import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CACHE = ROOT / "build" / "software"
COMPILER = os.environ.get("CXX", "c++")
OPTIONS = [
    *("-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-fPIC", "-pipe"),
    *("-fno-asynchronous-unwind-tables", "-nostdinc", "-w", "-I", HERE),
]
# Most kernels run only once or twice, so more optimization takes more time than it saves.
QUICKER_GCC = [
    *("-Og", "-fvisibility-inlines-hidden", "-fira-region=one", "-fira-algorithm=priority"),
    *("-fno-forward-propagate", "-fno-cprop-registers", "-fno-shrink-wrap", "-fno-reorder-blocks"),
    *("-fno-guess-branch-probability", "-fno-split-wide-types", "-fno-ipa-modref"),
    *("-fdisable-rtl-combine", "-fdisable-rtl-cse1", "--param=ggc-min-heapsize=1000000"),
]
MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16000000"
BUILTINS = '#include "cuda_builtins.h"\n'
# The runner's own take their place, also where a real sanitizer is loaded.
HOOKS = [
    "__tsan_init",
    "__ubsan_handle_type_mismatch_v1_abort",
    *(f"__tsan_{verb}{size}" for verb in ("read", "write") for size in (1, 2, 4, 8, 16, "_range")),
    *(f"__tsan_unaligned_{verb}{size}" for verb in ("read", "write") for size in (2, 4, 8, 16)),
    *(f"{prefix}mem{verb}" for prefix in ("", "__tsan_") for verb in ("cpy", "move", "set")),
]
GENERATED = '#line 1 "generated"\n'


@functools.cache
def fingerprint():
    files = sorted(p for p in HERE.rglob("*") if p.is_file() and p.suffix != ".pyc")
    return hashlib.sha256(b"".join(p.read_bytes() for p in files)).hexdigest()


def once(key, suffix, make):
    """The cached file that `make(path)` writes. Other processes wait for the one that is at it."""
    path = CACHE / (hashlib.sha256(repr((fingerprint(), key)).encode()).hexdigest() + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        lock, unfinished = (path.with_name(path.name + end) for end in (".lock", ".part"))
        with open(lock, "w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if not path.exists():
                make(unfinished)
                unfinished.rename(path)
    return path


def call(*command, text=""):
    """Runs a compiler with `text` as its input, and gives its output. Raises with its message."""
    done = subprocess.run(
        list(map(str, command)),
        input=text,
        capture_output=True,
        text=True,
        # A sanitizer would slow the compiler down, and so do small pages.
        env={**os.environ, "LD_PRELOAD": "", "GLIBC_TUNABLES": MALLOC},
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def shared_object(command):
    return once(command, ".so", lambda path: call(*command, "-shared", "-fPIC", "-o", path))


@functools.cache
def runner():
    """Kernels find through it the mathematics and the compiler's helpers that they call."""
    libraries = ["-pthread", "-Wl,--no-as-needed", "-lm", "-lgcc_s"]
    return shared_object([COMPILER, "-std=c++17", "-O2", HERE / "runner.cpp", "-ldl", *libraries])


@functools.cache
def _instrumentation():
    """ThreadSanitizer's calls. AddressSanitizer's leave out a store that follows a load."""
    options = ["-fsanitize=thread,alignment", "-fno-sanitize-recover=alignment"]
    setting = "tsan-instrument-func-entry-exit=0"
    if "clang" in call(COMPILER, "--version"):
        return [*options, "-mllvm", f"-{setting}"]
    return [*options, f"--param={setting}", *QUICKER_GCC]


def shader_text(name):
    """Without importing nuvec, which the stand-in for `xcrun` cannot."""
    (path,) = ROOT.glob(f"shaders/*/{name}")
    return path.read_text()


def without_ptx(text):
    """Puts C++ in the place of the CUDA prelude's single instructions."""
    portable = shader_text("prelude_cpp.h").partition("// The conversions have no ")[2]
    for name in ("tensor_cores.h", "wgmma.h", "clusters.h"):
        text = text.replace(shader_text(name), (HERE / name).read_text())
    names = ("await_predecessor", "end_after_predecessor", "prefetch")
    idle = "".join(f"inline void {name}(...) {{}}\n" for name in names)
    power = "inline float quick_exp2(float x) { return precise::exp2(x); }\n"
    plain = "namespace nuvec {\n" + idle + power + "//" + portable
    return text.replace(shader_text("ptx.h"), plain)


def with_shared_memory(text, keyword):
    """Turns the variables that a kernel declares with `keyword` into the runner's memory."""
    return re.sub(
        rf"\b{keyword} ([\w:<>, ]+) (\w+)((?:\[[^;]+\])*);",
        r"typedef \1 \2_type\3; \2_type& \2 = "
        r"*static_cast<\2_type*>(runner::threadgroup_memory(sizeof(\2_type), __COUNTER__));",
        text,
    )


def _precompiled(command, text):
    """The path of a header with that text, beside which the compiler finds it precompiled."""
    header = once((command, text), ".h", lambda path: path.write_text(text))
    once(
        (command, text),
        ".h.gch",
        lambda path: call(*command, "-x", "c++-header", header, "-o", path),
    )
    return header


def kernels(text, *flags):
    """A shared object of kernels, which report each memory access to the runner.

    What comes before the generated code is the same for a whole family, so it is parsed once.
    """
    command = [COMPILER, *OPTIONS, *_instrumentation(), *flags]

    def make(path):
        shared, marker, own = text.partition(GENERATED)
        given, header = text, []
        if '#line 1 "common.metal"' in shared:
            given = f"namespace nuvec {{\n{marker}{own}"
            header = ["-include", _precompiled(command, shared + "}")]
        built = path.with_suffix(".o")
        call(*command, *header, "-c", "-x", "c++", "-", "-o", built, text=given)
        # The compiler's own way to the linker takes three times as long.
        call("ld", "-shared", *(f"--wrap={name}" for name in HOOKS), built, runner(), "-o", path)
        built.unlink()

    return once((command, text), ".so", make)
