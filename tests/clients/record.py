"""Records what mlx-lm gives on MLX itself: python -m tests.clients.record"""

import importlib.metadata

import mlx.core as mx
import numpy as np

from tests.clients import RECORDED, architectures, greedy

if __name__ == "__main__":
    assert mx.__name__ == "mlx.core"
    found = {
        name: architectures.logits(architectures.build(name))
        for name in architectures.ARCHITECTURES
    }
    found |= {name: greedy.tokens(name) for name in greedy.MODELS}
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("mlx", "mlx-lm")]
    np.savez_compressed(RECORDED, versions=versions, **found)
