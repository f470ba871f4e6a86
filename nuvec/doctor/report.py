"""The lines of the doctor's report."""

import functools
import importlib.metadata
import multiprocessing
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import nuvec as mx
from nuvec.core import device
from nuvec.doctor import checks

PATIENCE = 600  # seconds, for one check or one timing
TIMED = ("chain", "sum-rows", "softmax", "matmul", "attention", "decode", "decode-4bit")
Problem = Callable[[str], str | None]


def _section(title: str, facts: dict[str, Any]) -> Iterator[str]:
    yield f"{title}:"
    yield from (f"  {name}: {value}" for name, value in facts.items())


def isolated(problem: Problem, names: list[str]) -> Iterator[str | None]:
    """Each check's problem, from another process, which is replaced if it dies or hangs."""
    pool = None
    for name in names:
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            yield pool.submit(problem, name).result(PATIENCE)
        except BrokenProcessPool:
            pool = None
            yield "the process crashed"
        except TimeoutError:
            for process in multiprocessing.active_children():
                process.kill()
            pool = None
            yield f"it did not end within {PATIENCE} s"
    if pool:
        pool.shutdown()


def timings(kind: str) -> Iterator[str]:
    """Each workload has a run of its own, so that one which fails spares the others."""
    yield "Timings, beside MLX if that is installed:"
    for name in TIMED:
        command = [sys.executable, "-m", "nuvec.bench", name, f"--device={kind}", "--against=mlx"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            yield f"  {name} did not end within {PATIENCE} s"
            continue
        # The first line names the device, and the second the columns.
        lines = done.stdout.splitlines()[1 if name == TIMED[0] else 2 :]
        yield from (
            f"  {line}" for line in lines + done.stderr.splitlines()[-5:] * bool(done.returncode)
        )


def write(gpu: mx.Device | None, full: bool, say: Callable[[str], None]) -> int:
    """Give each line of the report to `say`, and return the number of failures."""
    versions = {name: importlib.metadata.version(name) for name in ("numpy", "scipy")}
    software = {"nuvec": mx.__version__, "python": platform.python_version(), **versions}
    lines = [*_section("Software", software | {"system": platform.platform()})]
    lines += _section("CPU", mx.device_info(mx.cpu))
    try:
        backend = device.backend(gpu)
        lines += _section("GPU", backend.info() | backend.driver.libraries())
    except RuntimeError as error:
        lines.append(f"GPU: none. {error}")
        gpu = None
    for line in (*lines, "Checks:"):
        say(line)
    names, problem = list(checks.listed(gpu, full)), functools.partial(checks.problem, gpu, full)
    failures = 0
    for name, found in zip(names, (isolated if full else map)(problem, names), strict=True):
        say(f"  {name}: {'ok' if found is None else f'FAILED: {found}'}")
        failures += found is not None
    for line in timings("gpu" if gpu else "cpu") if full else ():
        say(line)
    say(f"{failures} checks failed." if failures else "All checks passed.")
    return failures
