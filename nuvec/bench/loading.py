"""What it costs to open a checkpoint of 1 GB, before its arrays are used."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import nuvec as mx

SECONDS, BYTES = 0.05, 20e6


def figure() -> tuple[float, float, str]:
    """The worst share of a limit over the formats, 1, and the measurements."""
    shares, texts = [], []
    with tempfile.TemporaryDirectory() as folder, mx.stream(mx.cpu):
        arrays = dict.fromkeys((f"layers.{i}.weight" for i in range(256)), mx.ones((1024, 1024)))
        savers = {
            "safetensors": mx.save_safetensors,
            "gguf": mx.save_gguf,
            "npz": lambda f, a: mx.savez(f, **a),
        }
        for name, save in savers.items():
            save(path := Path(folder, f"model.{name}"), arrays)
            start = time.perf_counter()
            mx.load(path)
            seconds, before = time.perf_counter() - start, mx.get_active_memory()
            tracemalloc.start()
            loaded = mx.load(path)
            size = tracemalloc.get_traced_memory()[1] + mx.get_active_memory() - before
            tracemalloc.stop()
            if loaded["layers.255.weight"].sum().item() != 2**20:
                raise RuntimeError(f"The {name} checkpoint was read wrongly.")
            shares += [seconds / SECONDS, size / BYTES]
            texts.append(f"{name} {1e3 * seconds:.1f} ms and {size / 1e6:.1f} MB")
            path.unlink()
            loaded.clear()
    return max(shares), 1, f"{', '.join(texts)} (at most {1e3 * SECONDS:.0f} and {BYTES / 1e6:.0f})"
