"""Times libraries against each other.

Each runs in a process of its own, so that no thread pools compete. They take turns in several short
rounds, so that a machine whose speed drifts treats all alike.
"""

import gc
import importlib.util
import multiprocessing
import os
import runpy
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nuvec
from nuvec.base import config
from nuvec.bench.contender import Contender
from nuvec.bench.samples import Case, Cost
from nuvec.bench.workloads import WORKLOADS

ROUNDS = 6
SLOW = 4  # seconds; a library that takes longer for a run has only two
ROUND = {"cpu": 0.25, "gpu": 0.1}  # seconds
PAUSE = {"cpu": 0.15, "gpu": 0.0}  # for the threads of the previous library to stop spinning

# In a library's process: the ways to run the workload that is prepared.
_modes: dict[str, Callable[[], Any]] = {}


class Entrant(NamedTuple):
    process: ProcessPoolExecutor
    library: str
    workload: str


class Turns(NamedTuple):
    mode: str  # the fastest
    seconds: float  # the median
    spread: float  # the interquartile range over the median


class Timing(NamedTuple):
    version: str
    mode: str
    cost: Cost
    seconds: float  # of one repeat
    spread: float


def is_installed(library: str) -> bool:
    # Any folder counts as a package, so look for a module that has a file.
    try:
        spec = importlib.util.find_spec("mlx.core" if library == "mlx" else library)
    except ModuleNotFoundError:
        return False
    return spec is not None and spec.origin is not None


def process(**variables: str) -> ProcessPoolExecutor:
    """A new process, with those environment variables."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        pool.submit(int)  # which starts it
    finally:
        os.environ.clear()
        os.environ.update(before)
    return pool


def contender_of(library: str, device: str) -> Any:
    if library == "nuvec":
        return Contender(nuvec, device)
    peers = Path(config.data_folder("bench/peers", "bench/peers"))
    return runpy.run_path(str(peers / f"with_{library}.py"))["contender"](device)


def checked_error(name: str, result: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The error's norm over the expected result's, which must be within the tolerance."""
    error = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    if not error <= tolerance:
        raise RuntimeError(f"The result of {name} is wrong: its relative error is {error:.2g}.")
    return error


def checked(contender: Any, name: str, case: Case) -> dict[str, Callable[[], Any]]:
    """By mode, the functions that run a workload, once their results have proved right."""
    workload = WORKLOADS[name]
    made = getattr(contender, workload.kind)(*case.inputs)
    modes = made if isinstance(made, dict) else {"": made}
    for _, result in modes.values():
        checked_error(name, result(), case.expected, workload.tolerance)
    return {mode: run for mode, (run, _) in modes.items()}


def times(run: Callable[[], Any], seconds: float) -> list[float]:
    """The times of as many runs as take that long."""
    found: list[float] = []
    end = time.perf_counter() + seconds
    while not found or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        found.append(time.perf_counter() - start)
    return found


def enter(modes: Mapping[str, Callable[[], Any]], device: str) -> None:
    """In a library's process, keep the ways to run a workload for `take_turns`."""
    _modes.update(modes)
    for run in _modes.values() if device == "gpu" else ():
        run()  # which may capture a graph


def _prepare(library: str, device: str, name: str) -> tuple[str, Cost]:
    _forget()
    contender, case = contender_of(library, device), WORKLOADS[name].case(device)
    enter(checked(contender, name, case), device)
    return contender.version, case.cost


def _forget() -> None:
    _modes.clear()
    gc.collect()


def _warm_up(device: str) -> str:
    """Keep only the fastest mode, and return its name."""
    medians = {
        mode: statistics.median(times(run, 2 * ROUND[device])) for mode, run in _modes.items()
    }
    best = min(medians, key=medians.__getitem__)
    for mode in medians.keys() - {best}:
        del _modes[mode]
    return best


def _round(device: str) -> list[float]:
    (run,) = _modes.values()
    return times(run, ROUND[device])


def take_turns(processes: Mapping[str, ProcessPoolExecutor], device: str) -> dict[str, Turns]:
    """Time what each process has entered, which it then forgets."""

    def turn(label: str, task: Callable[[str], Any]) -> Any:
        time.sleep(PAUSE[device] * (len(processes) > 1))
        return processes[label].submit(task, device).result()

    modes = {label: turn(label, _warm_up) for label in processes}
    found: dict[str, list[float]] = {label: [] for label in processes}
    for label in list(processes) * ROUNDS:
        if len(found[label]) < 2 or found[label][0] < SLOW:
            found[label] += turn(label, _round)
    results = {}
    for label, pool in processes.items():
        pool.submit(_forget)
        low, median, high = statistics.quantiles(found[label], n=4)
        results[label] = Turns(modes[label], median, (high - low) / median)
    return results


def compare(entrants: Mapping[str, Entrant], device: str) -> dict[str, Timing]:
    preparing = {
        label: pool.submit(_prepare, library, device, name)
        for label, (pool, library, name) in entrants.items()
    }
    for label, future in preparing.items():
        if future.exception():
            _, library, name = entrants[label]
            raise RuntimeError(f"{library} failed at {name}: {future.exception()}")
    results, processes = {}, {label: entrant.process for label, entrant in entrants.items()}
    for label, (mode, median, spread) in take_turns(processes, device).items():
        version, cost = preparing[label].result()
        seconds = median / WORKLOADS[entrants[label].workload].repeats
        results[label] = Timing(version, mode, cost, seconds, spread)
    return results
