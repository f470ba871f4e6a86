"""Builds the software devices and their kernels, each once: results are kept by their hash."""

import contextlib
import functools
import hashlib
import os
import re
import secrets
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CACHE = ROOT / "build" / "software"
COMPILER = os.environ.get("CXX", "c++")


@functools.cache
def fingerprint():
    files = sorted(p for p in HERE.rglob("*") if p.is_file() and p.suffix != ".pyc")
    return hashlib.sha256(b"".join(p.read_bytes() for p in files)).hexdigest()


def shared_object(command, text=""):
    """Runs a compiler's `command`, with `text` as its input. Raises with the compiler's message."""
    command = [str(word) for word in command]
    path = CACHE / (
        hashlib.sha256(repr((fingerprint(), command, text)).encode()).hexdigest() + ".so"
    )
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        temporary = path.with_suffix(f".{secrets.token_hex(8)}")
        done = subprocess.run(
            [*command, "-shared", "-fPIC", "-o", temporary],
            input=text,
            capture_output=True,
            text=True,
            env={**os.environ, "LD_PRELOAD": ""},  # a sanitizer would slow the compiler down
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        # The first to finish wins, so that every process loads one and the same file.
        with contextlib.suppress(FileExistsError):
            os.link(temporary, path)
        temporary.unlink()
    return path


@functools.cache
def runner():
    return shared_object([COMPILER, "-std=c++17", "-O2", HERE / "runner.cpp", "-ldl", "-pthread"])


@functools.cache
def _instrumentation(compiler):
    clang = (
        "clang" in subprocess.run([compiler, "--version"], capture_output=True, text=True).stdout
    )
    settings = ["asan-instrumentation-with-call-threshold=0", "asan-stack=0", "asan-globals=0"]
    if clang:
        # Otherwise a store goes unreported after a load from the same place.
        settings += ["asan-opt-same-temp=0", "asan-kernel-mem-intrinsic-prefix"]
    flags = [word for s in settings for word in (("-mllvm", f"-{s}") if clang else ("--param", s))]
    return ["-fsanitize=kernel-address,alignment", *flags]


def without_ptx(text):
    """Puts C++ in the place of the CUDA prelude's single instructions."""
    folder = ROOT / "shaders"
    portable = (folder / "prelude_cpp.h").read_text().partition("// The conversions have no ")[2]
    for name in ("tensor_cores.h", "tensor_groups.h"):
        text = text.replace(*((place / name).read_text() for place in (folder, HERE)))
    idle = "".join(
        f"inline void {name}(...) {{}}\n" for name in ("take_turn", "end_turn", "prefetch")
    )
    plain = "namespace nuvec {\n" + idle + "//" + portable
    return text.replace((folder / "ptx.h").read_text(), plain)


def with_shared_memory(text, keyword):
    """Turns the variables that a kernel declares with `keyword` into the runner's memory."""
    return re.sub(
        rf"\b{keyword} ([\w:<>, ]+) (\w+)((?:\[[^;]+\])*);",
        r"typedef \1 \2_type\3; \2_type& \2 = "
        r"*static_cast<\2_type*>(runner::threadgroup_memory(sizeof(\2_type), __COUNTER__));",
        text,
    )


def kernels(text, *flags, compiler=COMPILER):
    """A shared object of kernels, which report each memory access to the runner."""
    options = [
        "-O1",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-fno-exceptions",
        "-w",
        "-I",
        HERE,
    ]
    linked = ["-x", "none", runner(), "-nostdlib", "-lm", "-lc", "-lgcc"]
    return shared_object(
        [compiler, *options, *_instrumentation(compiler), *flags, "-x", "c++", "-", *linked], text
    )
