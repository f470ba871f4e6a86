"""Parts of a transformer as single kernels."""

# fmt: off
# isort: off
from nuvec.ops.fast import (
    cross_entropy, gated_delta_update, layer_norm, rms_norm, rope, scaled_dot_product_attention,
)

__all__ = [
    "cross_entropy", "gated_delta_update", "layer_norm", "rms_norm", "rope",
    "scaled_dot_product_attention",
]
# fmt: on
