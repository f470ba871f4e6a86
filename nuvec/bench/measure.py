"""Times one library. Each runs in a process of its own, so that no thread pools compete."""

import json
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import nuvec
from nuvec.bench import footprint
from nuvec.bench.contender import Contender
from nuvec.bench.workloads import WORKLOADS

WARM_UP, TIMED = 0.5, 1.5  # seconds
_MARK = "measured: "


def _contender(library: str, device: str) -> Any:
    if library == "nuvec":
        return Contender(nuvec, device)
    here = Path(__file__).parent
    peers = here / "peers" if (here / "peers").is_dir() else here.parents[1] / "bench" / "peers"
    return runpy.run_path(str(peers / f"with_{library}.py"))["contender"](device)


def _times(run: Callable[[], Any], seconds: float, least: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def _measure(contender: Any, device: str, name: str) -> dict[str, float]:
    workload = WORKLOADS[name]
    inputs, expected = workload.case(device)
    run, result = getattr(contender, workload.kind)(*inputs)
    error = np.linalg.norm(result() - expected) / np.linalg.norm(expected)
    if not error <= workload.tolerance:
        raise RuntimeError(f"The result of {name} is wrong: its relative error is {error:.2g}.")
    _times(run, WARM_UP, 2)
    low, median, high = statistics.quantiles(_times(run, TIMED, 5), n=4)
    return {"seconds": median / workload.repeats, "spread": (high - low) / median}


def in_own_process(library: str, device: str, names: list[str]) -> Any:
    """By workload, the median seconds and the spread; or for ["memory"], the two ratios."""
    command = [sys.executable, "-m", __spec__.name, library, device, *names]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{library} failed on the {device}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.rpartition(_MARK)[2])


def _main(library: str, device: str, *names: str) -> Any:
    if names == ("memory",):
        return footprint.generation_memory(device)
    contender = _contender(library, device)
    return {"version": contender.version, **{name: _measure(contender, device, name) for name in names}}


if __name__ == "__main__":
    print(_MARK + json.dumps(_main(*sys.argv[1:])))
