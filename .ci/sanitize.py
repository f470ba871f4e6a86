"""Builds copies of nuvec with GCC's sanitizers under build/, and tests them. It needs Linux.

    python .ci/sanitize.py [short]

A copy has the CPU kernels of one vector level that this processor runs. A report from any process,
a test's children too, fails the run. Leaks are not reported, since Python frees little at exit.
"""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
COPIED = "nuvec objc shaders tests examples bench docs .ci .github build/cython"
THREADS = ["tests/schedule/test_threads.py", "tests/schedule/test_evaluate.py"]
# The first tests break rules on purpose, and the others need every vector level.
WHOLE = ["--ignore=tests/backends/metal/test_rules.py", "-k", "not at_each_other_level"]
SHORT = [
    "--devices=cpu",
    *(
        f"tests/{name}"
        for name in ("schedule", "io", "frontend", "ops", "transforms/test_scripts.py")
    ),
]


class Sanitizer(NamedTuple):
    checks: str
    runtime: str
    whole: list[str]  # pytest's arguments
    short: list[str]


SANITIZERS = {
    "address": Sanitizer("address,undefined", "libasan.so", WHOLE, SHORT),
    "thread": Sanitizer("thread", "libtsan.so", THREADS, ["--devices=cpu", *THREADS]),
}


def build(checks: str, level: str) -> None:
    """Runs in the copy."""
    setup = runpy.run_path("setup.py")
    kernels = [e for e in setup["kernel_libraries"]() if e.name.endswith(level)]
    modules = kernels + setup["cython_modules"]()
    for module in modules:
        module.extra_compile_args += [f"-fsanitize={checks}", "-O1", "-g1", "-w"]
        module.extra_link_args += [f"-fsanitize={checks}"]
    setup["setup"](
        script_args=["-q", "build_ext", "--inplace"],
        ext_modules=modules,
        cmdclass={"build_ext": setup["BuildInParallel"]},
    )


def copy_to(tree: Path) -> None:
    """Times are kept, so that only what has changed is built again."""
    for folder in COPIED.split():
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / folder, tree / folder, ignore=ignored, dirs_exist_ok=True)
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy2(file, tree)


def library(name: str) -> str:
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


def is_clean(name: str, short: bool) -> bool:
    from nuvec.backends.cpu.library import LEVEL

    sanitizer, tree = SANITIZERS[name], ROOT / "build" / f"sanitize-{name}"
    # The thread tests pass time with large products, which AVX2 leaves to the uninstrumented BLAS.
    level = "avx2" if (name, LEVEL) == ("thread", "avx512") else LEVEL
    copy_to(tree)
    variables = {**os.environ, "CC": "gcc", "CXX": "g++", "PYTHONPATH": str(tree)}
    command = [sys.executable, ".ci/sanitize.py", "build", sanitizer.checks, level]
    subprocess.run(command, cwd=tree, env=variables, check=True)
    reports = tree / "reports"
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir()
    shared = f"log_path={reports}/report:allocator_may_return_null=1"
    variables |= {
        "LD_PRELOAD": f"{library(sanitizer.runtime)} {library('libstdc++.so')}",
        "ASAN_OPTIONS": f"{shared}:detect_leaks=0:handle_abort=1",
        # Beside AddressSanitizer, UBSan writes to no log. Its abort does.
        "UBSAN_OPTIONS": "halt_on_error=1:abort_on_error=1",
        "TSAN_OPTIONS": f"{shared}:die_after_fork=0",
        "PYTHONMALLOC": "malloc",
        "OPENBLAS_NUM_THREADS": "1",
        "NUVEC_CPU_LEVEL": level,
    }
    # These sanitizers need fixed parts of the address space, which randomization may take.
    pytest = ["setarch", "-R", sys.executable, "-m", "pytest", "-q", "-n", "auto", "--capture=sys"]
    pytest += ["-p", "no:faulthandler"]
    chosen = sanitizer.short if short else sanitizer.whole
    done = subprocess.run([*pytest, "--maxprocesses", "8", *chosen], cwd=tree, env=variables)
    # A request for too much memory, which some tests make, leaves only a warning.
    texts = [path.read_text(errors="replace") for path in reports.iterdir()]
    faults = [text for text in texts if "SUMMARY" in text]
    print(*(text[:4000] for text in faults), f"{name}: {len(faults)} reports", sep="\n")
    return not (done.returncode or faults)


if __name__ == "__main__":
    if sys.argv[1:2] == ["build"]:
        build(*sys.argv[2:])
    elif sys.argv[1:] not in ([], ["short"]):
        sys.exit(__doc__)
    else:
        results = [is_clean(name, bool(sys.argv[1:])) for name in SANITIZERS]
        sys.exit(not all(results))
