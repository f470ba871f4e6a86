"""Parts of a transformer as single kernels."""

# fmt: off
# isort: off
from nuvec.ops.attention import scaled_dot_product_attention
from nuvec.ops.entropy import cross_entropy
from nuvec.ops import selective_scan as _selective_scan  # noqa: F401  (a file may hold it)
from nuvec.ops.gated_delta import gated_delta_update
from nuvec.ops.norms import layer_norm, rms_norm
from nuvec.ops.rotary import rope
from nuvec.ops.strategies import ReduceStrategy, reduce, shared_sum
from nuvec.ops.user_kernels import cuda_kernel, metal_kernel, precompiled_cuda_kernel

__all__ = [
    "ReduceStrategy", "cross_entropy", "cuda_kernel", "gated_delta_update", "layer_norm",
    "metal_kernel", "precompiled_cuda_kernel", "reduce", "rms_norm", "rope",
    "scaled_dot_product_attention", "shared_sum",
]
# fmt: on
