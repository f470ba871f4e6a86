"""Measures cases in each library, with and without its compiler, and holds them to the targets."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from typing import Any

from nuvec.bench import measure
from nuvec.bench.programs import entrant, table
from nuvec.bench.programs.entrant import Way
from nuvec.bench.programs.table import PROGRAMS, Case

Row = dict[str, Any]
Figures = dict[str, dict[str, Any]]  # by way

OURS = EAGER, COMPILED = Way("nuvec", False), Way("nuvec", True)
THEIRS = Way("torch", False), Way("torch", True), Way("jax", True)


def _theirs(case: Case) -> list[Way]:
    """The first gives the reference, and the last is the compiler's."""
    return [way for way in THEIRS if way.library == PROGRAMS[case.name].peer]


def verdict(case: Case, figures: Figures) -> Row:
    """The ratio, and the names of the targets that are missed. Without a peer, speed is missed."""
    eager, compiled = (figures[str(way)] for way in OURS)
    ours, ratio = compiled if PROGRAMS[case.name].compiled else eager, None
    met = {"speed": False, "compile": compiled["seconds"] <= table.COMPILE_LIMIT * eager["seconds"]}
    if theirs := [figures[str(way)] for way in _theirs(case) if str(way) in figures]:
        best = min(theirs, key=lambda found: found["seconds"])
        ratio = best["seconds"] / ours["seconds"]
        met["speed"] = ratio >= case.target
        met["memory"] = best["peak_bytes"] is None or ours["peak_bytes"] <= best["peak_bytes"]
        limit = PROGRAMS[case.name].first_call * theirs[-1]["first_call"]
        met["first call"] = max(eager["first_call"], compiled["first_call"]) < limit
    missed = [name for name in met if not met[name]]
    return {"ratio": ratio, "missed": missed, "met": not missed}


class Contest:
    """`folder` must be empty. PyTorch's first calls fill it, so that it compiles only once."""

    def __init__(self, ways: tuple[Way, ...], folder: str) -> None:
        self.versions: dict[str, str] = {}
        self._ways, self._folder = ways, folder
        self._processes: dict[Way, ProcessPoolExecutor] = {}
        self._starting = threading.Lock()  # a start changes this process's environment

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].shutdown()

    def _process(self, **variables: str) -> ProcessPoolExecutor:
        caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), self._folder)
        with self._starting:
            return measure.process(**caches, **variables)

    def _ways_of(self, case: Case) -> list[Way]:
        return [way for way in self._ways if way in (*OURS, *_theirs(case))]

    def _first_call(self, way: Way, case: Case) -> float:
        # Programs share kernels of ours, so each has an empty cache.
        with self._process(XDG_CACHE_HOME=tempfile.mkdtemp(dir=self._folder)) as process:
            return process.submit(entrant.first_call_seconds, way, case).result()

    def _figures(self, case: Case, first_calls: dict[Way, Future[float]]) -> Figures:
        first = {way: _result(way, future) for way, future in first_calls.items()}
        # Timing must not start while fused kernels are still being compiled.
        processes = {
            way: self._processes.get(way) or self._process(NUVEC_JIT="wait")
            for way in self._ways_of(case)
        }
        self._processes |= processes
        expected, peer = None, _theirs(case)[0]
        if peer in processes:
            expected = _result(peer, processes[peer].submit(entrant.reference, case))
        preparing = {
            way: process.submit(entrant.prepare, way, case, expected)
            for way, process in processes.items()
        }
        prepared = {way: _result(way, future)._asdict() for way, future in preparing.items()}
        self.versions |= {way.library: found.pop("version") for way, found in prepared.items()}
        timings = measure.take_turns({str(way): processes[way] for way in processes}, case.device)
        return {
            str(way): timings[str(way)]._asdict() | found | {"first_call": first.get(way)}
            for way, found in prepared.items()
        }

    def rows(self, cases: list[Case], jobs: int) -> Iterator[Row]:
        """Take all first calls, `jobs` at a time, and then time one case after another.

        A case that fails has a row that says why.
        """
        first_calls: list[dict[Way, Future[float]]] = [{} for _ in cases]
        pool = ThreadPoolExecutor(jobs)
        try:
            # The longest start first: the peers', and those of the programs that end the table.
            for way in (way for way in reversed(self._ways) if way in OURS or way.compiled):
                for case, futures in reversed(list(zip(cases, first_calls, strict=True))):
                    if way in self._ways_of(case):
                        futures[way] = pool.submit(self._first_call, way, case)
            wait([future for futures in first_calls for future in futures.values()])
        finally:
            pool.shutdown(cancel_futures=True)
        for case, futures in zip(cases, first_calls, strict=True):
            try:
                figures = self._figures(case, futures)
            except Exception as error:
                self.close()  # An error can leave a process's device unusable.
                yield case._asdict() | {"failure": str(error), "met": False}
            else:
                yield case._asdict() | {"ways": figures} | verdict(case, figures)


def _result(way: Way, future: Future[Any]) -> Any:
    if error := future.exception():
        raise RuntimeError(f"{way}: {type(error).__name__}: {error}")
    return future.result()
