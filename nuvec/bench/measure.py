"""Times libraries against each other.

Each runs in a process of its own, so that no thread pools compete. They take turns in several short
rounds, so that a machine whose speed drifts treats all alike.
"""

import multiprocessing
import runpy
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import nuvec
from nuvec.base import config
from nuvec.bench.contender import Contender
from nuvec.bench.workloads import WORKLOADS

WARM_UP, ROUND, ROUNDS = 0.5, 0.25, 6  # seconds, seconds, count
PAUSE = 0.15  # seconds for the threads of the previous library to stop spinning

_run: Callable[[], Any]  # in a library's process: the workload that is prepared


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def checked(contender: Any, device: str, name: str) -> Callable[[], Any]:
    """The function that runs a workload, once its result has proved right."""
    workload = WORKLOADS[name]
    inputs, expected = workload.case(device)
    run: Callable[[], Any]
    run, result = getattr(contender, workload.kind)(*inputs)
    error = np.linalg.norm(result() - expected) / np.linalg.norm(expected)
    if not error <= workload.tolerance:
        raise RuntimeError(f"The result of {name} is wrong: its relative error is {error:.2g}.")
    return run


def _prepare(library: str, device: str, name: str) -> str:
    global _run
    if library == "nuvec":
        contender = Contender(nuvec, device)
    else:
        peers = config.data_folder("bench/peers", "bench/peers")
        contender = runpy.run_path(str(peers / f"with_{library}.py"))["contender"](device)
    _run = checked(contender, device, name)
    _run()
    _times(WARM_UP)
    return contender.version


def _times(seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        _run()
        times.append(time.perf_counter() - start)
    return times


def compare(
    processes: Mapping[str, ProcessPoolExecutor], device: str, name: str
) -> dict[str, dict[str, Any]]:
    """By library: its version, the median seconds, and the interquartile range over the median."""
    preparing = {
        library: pool.submit(_prepare, library, device, name) for library, pool in processes.items()
    }
    for library, future in preparing.items():
        if future.exception():
            raise RuntimeError(f"{library} failed at {name}: {future.exception()}")
    times: dict[str, list[float]] = {library: [] for library in processes}
    for library in list(processes) * ROUNDS:
        time.sleep(PAUSE)
        times[library] += processes[library].submit(_times, ROUND).result()
    results = {}
    for library, found in times.items():
        low, median, high = statistics.quantiles(found, n=4)
        results[library] = {
            "version": preparing[library].result(),
            "seconds": median / WORKLOADS[name].repeats,
            "spread": (high - low) / median,
        }
    return results
