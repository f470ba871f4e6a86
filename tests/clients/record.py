"""Records what mlx-lm gives on MLX itself: python -m tests.clients.record"""

import importlib.metadata

import mlx.core as mx
import numpy as np
from mlx_lm.utils import dequantize_model

from tests.clients import RECORDED, architectures, greedy, perplexity

if __name__ == "__main__":
    assert mx.__name__ == "mlx.core"
    found = {
        name: architectures.logits(architectures.build(name))
        for name in architectures.ARCHITECTURES
    }
    found |= {name: greedy.tokens(name) for name in greedy.MODELS}
    text = perplexity.text(RECORDED.parents[2] / "docs" / "architecture.md")
    # MLX's quantized matmul would take an hour on a CPU, so it gets those weights in float32.
    packed = perplexity.checkpoint(4)
    packed.set_dtype(mx.float32)
    models = {16: perplexity.checkpoint(16), 4: dequantize_model(packed)}
    found |= {f"perplexity {bits}": perplexity.perplexity(models[bits], text) for bits in models}
    found["text"] = np.array(text).ravel()
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("mlx", "mlx-lm")]
    np.savez_compressed(RECORDED, versions=versions, **found)
