"""Figures that need a fresh process for nuvec and for PyTorch: start-up, memory and scaling."""

import math
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

from nuvec.base import config
from nuvec.bench import footprint, measure
from nuvec.bench.transforms import Figure
from nuvec.bench.workloads import WORKLOADS

_FIRST_CALLS = ("gelu", "training")
_SCALED = ("gelu", "sum-rows", "softmax", "matmul", "attention", "training", "decode")


def _fresh(task: Callable[..., Any], *arguments: str, **variables: str) -> Any:
    with measure.process(**variables) as process:
        return process.submit(task, *arguments).result()


def _first_seconds(library: str, device: str, name: str) -> float:
    """What the first call takes beyond the second. It does not count the device's start."""
    contender, case = measure.contender_of(library, device), WORKLOADS[name].case(device)
    contender.chain(case.expected.astype("float32"))[0]()
    made = getattr(contender, WORKLOADS[name].kind)(*case.inputs)
    run = made["compiled"][0] if library == "torch" else made[0]
    return measure.times(run, 0)[0] - measure.times(run, 0)[0]


def first_call(device: str) -> Figure:
    shares, texts = [], []
    for name in _FIRST_CALLS:
        with tempfile.TemporaryDirectory() as folder:
            caches = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            ours, theirs = (
                _fresh(_first_seconds, library, device, name, **dict.fromkeys(caches, folder))
                for library in ("nuvec", "torch")
            )
        shares.append(ours / theirs)
        texts.append(f"{name} {ours:.2f} s against {theirs:.2f}")
    return max(shares), 0.2, f"{', '.join(texts)} of torch.compile (at most a fifth)"


def _peak_bytes(library: str, device: str) -> int:
    contender, case = measure.contender_of(library, device), WORKLOADS["gpt2"].case(device)
    before = footprint.resident_bytes()
    run, _ = getattr(contender, "gpt2_compiled", contender.gpt2)(*case.inputs)
    for _ in range(4):
        run()
    return contender.peak_gpu_memory() if device == "gpu" else footprint.peak_bytes() - before


def training_memory(device: str) -> Figure:
    ours, theirs = (_fresh(_peak_bytes, library, device) for library in ("nuvec", "torch"))
    text = (
        f"{ours / 1e9:.2f} GB for gpt2, against {theirs / 1e9:.2f} of torch.compile (at most that)"
    )
    return ours / theirs, 1, text


def _best_seconds(library: str) -> list[float]:
    contender, found = measure.contender_of(library, "cpu"), []
    for name in _SCALED:
        run, *_ = measure.checked(contender, name, WORKLOADS[name].case("cpu")).values()
        found.append(min(statistics.median(measure.times(run, 0.15)) for _ in range(3)))
    return found


def cores(device: str) -> Figure:
    """Eager PyTorch's gain from all cores over ours, as a geometric mean.

    It is always about the CPU.
    """
    threads, gains, lines = config.thread_count(), [], []
    for library in ("nuvec", "torch"):
        one, many = (
            _fresh(
                _best_seconds,
                library,
                NUVEC_NUM_THREADS=count,
                OMP_NUM_THREADS=count,
                TORCHDYNAMO_DISABLE="1",
            )
            for count in ("1", str(threads))
        )
        gains.append(statistics.geometric_mean(a / b for a, b in zip(one, many, strict=True)))
        lines.append(
            [f"{1e3 * a:10.2f}{1e3 * b:9.2f}{a / b:6.1f}" for a, b in zip(one, many, strict=True)]
        )
    summary = (
        f"{threads} threads gain {gains[0]:.2f} times, and in PyTorch {gains[1]:.2f} (at least "
        "that); "
        "ms on one, ms on all and the gain, for each:"
    )
    table = [f"{name:12}{ours}{theirs}" for name, ours, theirs in zip(_SCALED, *lines, strict=True)]
    return gains[1] / gains[0], 1, "\n    ".join([summary, *table])


def _with_torch(figure: Callable[[str], Figure]) -> Callable[[str], Figure]:
    absent = math.inf, 0, "needs PyTorch"
    return lambda device: figure(device) if measure.is_installed("torch") else absent


FIGURES = {
    "first-call": _with_torch(first_call),
    "training-memory": _with_torch(training_memory),
    "cores": _with_torch(cores),
}
