"""Parts of a transformer as single kernels."""

# fmt: off
# isort: off
from nuvec.ops.fast import (
    cross_entropy, gated_delta_update, layer_norm, rms_norm, rope, scaled_dot_product_attention,
)
from nuvec.ops.strategies import ReduceStrategy, reduce, shared_sum
from nuvec.ops.user_kernels import cuda_kernel, metal_kernel, precompiled_cuda_kernel

__all__ = [
    "ReduceStrategy", "cross_entropy", "cuda_kernel", "gated_delta_update", "layer_norm",
    "metal_kernel", "precompiled_cuda_kernel", "reduce", "rms_norm", "rope",
    "scaled_dot_product_attention", "shared_sum",
]
# fmt: on
