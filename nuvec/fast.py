"""Parts of a transformer as single kernels."""

from nuvec.ops.fast import layer_norm, rms_norm, rope, scaled_dot_product_attention

__all__ = ["layer_norm", "rms_norm", "rope", "scaled_dot_product_attention"]
