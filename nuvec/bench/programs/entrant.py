"""What a library's process does with a case: build it, check its results and take its figures."""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import nuvec as mx
from nuvec.bench import measure
from nuvec.bench.programs import in_nuvec
from nuvec.bench.programs.table import PROGRAMS, Case
from nuvec.bench.samples import Pair, noise, sampled

Results = dict[str, np.ndarray]


class Way(NamedTuple):
    library: str
    compiled: bool

    def __str__(self) -> str:
        return self.library + " compiled" * self.compiled


class Prepared(NamedTuple):
    version: str
    error: float | None
    peak_bytes: int | None  # with the inputs and the state
    launches: int | None


def _ours(case: Case, compiled: bool) -> Pair:
    def convert(x: np.ndarray) -> mx.array:
        return mx.array(x).astype(getattr(mx, case.dtype)) if x.dtype.kind == "f" else mx.array(x)

    work = getattr(in_nuvec, case.function)(*case.inputs(convert))
    state = work.state or []
    step = mx.compile(work.step, inputs=work.state, outputs=work.state) if compiled else work.step
    mx.eval(work.arguments, state)

    def run() -> in_nuvec.Arrays:
        outputs = step(*work.arguments)
        mx.eval(outputs, state)
        return outputs

    def sample(a: mx.array) -> np.ndarray:
        return np.array(a.reshape(-1)[mx.array(sampled(a.size))].astype(mx.float32))

    return run, lambda: {name: sample(a) for name, a in (run() | work.kept()).items()}


def modes(contender: Any, way: Way, case: Case) -> dict[str, Pair]:
    """The plain mode, then any that replays it. They share their state."""
    if way.library == "nuvec":
        return {"compiled" if way.compiled else "eager": _ours(case, way.compiled)}
    return contender.program(case, way.compiled)


def reference(case: Case) -> Results:
    """One step of the peer in float32, from inputs that are rounded to the case's dtype."""
    peer = measure.contender_of(PROGRAMS[case.name].peer, case.device)
    (_, results), *_ = peer.program(case, wide=True).values()
    return results()


def checked_error(way: Way, case: Case, results: Results, expected: Results) -> float:
    """The largest relative error of any result, once all have proved right."""
    if differing := results.keys() ^ expected.keys():
        raise RuntimeError(f"Only one library gives {', '.join(sorted(differing))}.")
    tolerance = PROGRAMS[case.name].tolerances[case.dtype]
    if way.library == "torch" and case.dtype != "float32":
        tolerance *= 4  # Some of its scatters accumulate in 16 bits.
    return max(
        measure.checked_error(f"{case.name} ({name})", results[name], expected[name], tolerance)
        for name in expected
        if case.dtype == "float32" or name not in PROGRAMS[case.name].float32_only
    )


def first_call_seconds(way: Way, case: Case) -> float:
    """It needs a fresh process, and does not count the device's start."""
    contender = measure.contender_of(way.library, case.device)
    contender.chain(noise(16))[0]()
    (run, _), *_ = modes(contender, way, case).values()
    return measure.times(run, 0)[0]


def _launches(run: Callable[[], Any]) -> int:
    mx.profile.reset()
    with mx.profile.recording():
        run()
    return sum(row.calls for row in mx.profile.report())


def prepare(way: Way, case: Case, expected: Results | None) -> Prepared:
    """Check the first step, take the third's figures, and leave the modes for `measure` to time."""
    contender, ours = measure.contender_of(way.library, case.device), way.library == "nuvec"
    memory = mx if ours else contender.memory
    gc.collect()
    before = memory.get_active_memory() if memory else 0
    made = modes(contender, way, case)
    (run, results), *_ = made.values()
    error = checked_error(way, case, results(), expected) if expected else None
    run()
    gc.collect()
    if memory:
        memory.reset_peak_memory()
    run()
    peak = memory.get_peak_memory() - before if memory else None
    launches = _launches(run) if ours else None
    measure.enter({mode: run for mode, (run, _) in made.items()}, case.device)
    return Prepared(contender.version, error, peak, launches)
