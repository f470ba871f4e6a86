"""Neural networks: modules, layers, activations, losses and initializers."""

from nuvec.nn import distributed as distributed
from nuvec.nn import init, losses
from nuvec.nn import utils as utils
from nuvec.nn.activations import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    HardShrink,
    Hardswish,
    HardTanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU2,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softmin,
    Softplus,
    Softshrink,
    Softsign,
    Step,
    Tanh,
    celu,
    elu,
    gelu,
    gelu_approx,
    gelu_fast_approx,
    glu,
    hard_shrink,
    hard_tanh,
    hardswish,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    mish,
    prelu,
    relu,
    relu2,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softmin,
    softplus,
    softshrink,
    softsign,
    step,
    tanh,
)
from nuvec.nn.convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from nuvec.nn.distributed import FullyShardedModule, fully_shard
from nuvec.nn.dropout import Dropout, Dropout2d, Dropout3d
from nuvec.nn.layers import Bilinear, Embedding, Identity, Linear, Sequential
from nuvec.nn.module import Module
from nuvec.nn.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from nuvec.nn.pooling import AvgPool1d, AvgPool2d, AvgPool3d, MaxPool1d, MaxPool2d, MaxPool3d
from nuvec.nn.positions import ALiBi, RoPE, SinusoidalPositionalEncoding
from nuvec.nn.quantized import QQLinear, QuantizedEmbedding, QuantizedLinear, quantize
from nuvec.nn.recurrent import GRU, LSTM, RNN
from nuvec.nn.sharded import (
    AllToShardedLinear,
    QuantizedAllToShardedLinear,
    QuantizedShardedToAllLinear,
    ShardedToAllLinear,
)
from nuvec.nn.transformer import (
    MultiHeadAttention,
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from nuvec.nn.upsample import Upsample
from nuvec.nn.utils import average_gradients, value_and_grad

__all__ = [
    "ALiBi", "AllToShardedLinear", "AvgPool1d", "AvgPool2d", "AvgPool3d", "BatchNorm", "Bilinear",
    "CELU", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
    "Dropout", "Dropout2d", "Dropout3d", "ELU", "Embedding", "FullyShardedModule", "GELU", "GLU",
    "GRU", "GroupNorm", "HardShrink", "HardTanh", "Hardswish", "Identity", "InstanceNorm", "LSTM",
    "LayerNorm", "LeakyReLU", "Linear", "LogSigmoid", "LogSoftmax", "MaxPool1d", "MaxPool2d",
    "MaxPool3d", "Mish", "Module", "MultiHeadAttention", "PReLU", "QQLinear",
    "QuantizedAllToShardedLinear", "QuantizedEmbedding", "QuantizedLinear",
    "QuantizedShardedToAllLinear", "RMSNorm", "RNN", "ReLU", "ReLU2", "ReLU6", "RoPE", "SELU",
    "Sequential", "ShardedToAllLinear", "SiLU", "Sigmoid", "SinusoidalPositionalEncoding",
    "Softmax", "Softmin", "Softplus", "Softshrink", "Softsign", "Step", "Tanh", "Transformer",
    "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer", "Upsample", "average_gradients", "celu", "elu", "fully_shard",
    "gelu", "gelu_approx", "gelu_fast_approx", "glu", "hard_shrink", "hard_tanh", "hardswish",
    "init", "leaky_relu", "log_sigmoid", "log_softmax", "losses", "mish", "prelu", "quantize",
    "relu", "relu2", "relu6", "selu", "sigmoid", "silu", "softmax", "softmin", "softplus",
    "softshrink", "softsign", "step", "tanh", "value_and_grad",
]  # fmt: skip
