"""The migration of pickles, which name a function or a class by the module that defined it.

A module that keeps an operation or a user's kernel as an attribute holds such a name.
"""

import importlib
import sys
import types

# By the module that a release had: where each of its names is now.
_MOVED = {
    "nuvec.ops.fast": {
        "cross_entropy": "ops.entropy",
        "gated_delta_update": "ops.gated_delta",
        "layer_norm": "ops.norms",
        "rms_norm": "ops.norms",
        "rope": "ops.rotary",
        "scaled_dot_product_attention": "ops.attention",
    },
    "nuvec.ops.quantized_products": dict.fromkeys(
        ("gather_qmm", "gather_qqmm", "qqmm", "quantized_matmul"), "ops.quantized_matmuls"
    ),
    "nuvec.runtime.user_kernel": {"UserKernel": "lowering.user_kernel"},
}


def install() -> None:
    for old, names in _MOVED.items():
        sys.modules[old] = module = types.ModuleType(old)
        for name, home in names.items():
            setattr(module, name, getattr(importlib.import_module(f"nuvec.{home}"), name))
