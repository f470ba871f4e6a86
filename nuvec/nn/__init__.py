"""Neural networks: modules, layers, activations and losses."""

from nuvec.nn import losses
from nuvec.nn.activations import (
    GELU,
    ReLU,
    SiLU,
    gelu,
    gelu_approx,
    gelu_fast_approx,
    log_softmax,
    relu,
    silu,
)
from nuvec.nn.layers import Dropout, Embedding, Identity, Linear, RoPE, Sequential
from nuvec.nn.module import Module
from nuvec.nn.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from nuvec.nn.utils import value_and_grad

# fmt: off
__all__ = [
    "BatchNorm", "Dropout", "Embedding", "GELU", "GroupNorm", "Identity", "InstanceNorm",
    "LayerNorm", "Linear", "Module", "RMSNorm", "ReLU", "RoPE", "Sequential", "SiLU", "gelu",
    "gelu_approx", "gelu_fast_approx", "log_softmax", "losses", "relu", "silu", "value_and_grad",
]
# fmt: on
