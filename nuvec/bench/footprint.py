"""The time that importing nuvec takes, and the memory that a long generation holds."""

import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nuvec as mx
from nuvec.bench.decoder import Decoder
from nuvec.bench.llama import MODELS

IMPORT_LIMIT = 0.15  # seconds more than NumPy's
MEMORY_LIMIT = 1.3  # times the weights and the KV cache
TOKENS = 2000


def extra_import_seconds() -> float:
    """Both have their bytecode cached, as pip leaves a package."""

    def seconds(module: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {module}"], check=True, env=variables)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        return statistics.median(seconds("nuvec") - seconds("numpy") for _ in range(9))


def _status(field: str) -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that figure starts from the parent's.
    return 1024 * int(Path("/proc/self/status").read_text().partition(field)[2].split()[0])


def resident_bytes() -> int:
    """On macOS, the most so far."""
    return _status("VmRSS:")


def peak_bytes() -> int:
    return _status("VmHWM:")


def _held(device: str) -> int:
    """The process's peak resident bytes; on a GPU, all that was taken from the driver."""
    return mx.get_active_memory() + mx.get_cache_memory() if device == "gpu" else peak_bytes()


def generation_memory(device: str) -> list[float]:
    """Memory over the weights and the KV cache, after a tenth of the tokens and after all.

    It must run in a process of its own.
    """
    mx.set_default_device(getattr(mx, device))
    before, model = _held(device), MODELS[device]

    def matrix(shape: tuple[int, int]) -> mx.array:
        values = mx.random.normal(shape[1:], scale=0.5 / math.sqrt(shape[1]))
        made = (mx.random.normal((shape[0], 1)) * values).astype(mx.bfloat16)
        mx.eval(made)
        return made

    layers = [[matrix(shape) for shape in model.matrices] for _ in range(model.layers)]
    decoder = Decoder(mx, model, matrix((model.vocabulary, model.size)), layers, TOKENS)
    needed = decoder.table.nbytes + sum(a.nbytes for group in layers + decoder.cache for a in group)
    ratios = []
    for start, end in ((0, TOKENS // 10), (TOKENS // 10, TOKENS)):
        decoder.decode(start, end - start)
        ratios.append((_held(device) - before) / needed)
    return ratios
