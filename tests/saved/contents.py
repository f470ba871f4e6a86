"""What the saved files hold. The files are never written again, so nothing here may change."""

import numpy as np

import nuvec as mx
from nuvec import linalg, nn, optimizers
from nuvec.ops.primitive import apply
from nuvec.ops.selective_scan import SELECTIVE_SCAN

DTYPES = [
    "bool_", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip
UNARY = [
    "abs", "arccos", "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "copy", "cos", "cosh",
    "erf", "erfinv", "exp", "expm1", "floor", "log", "log10", "log1p", "log2", "negative",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh",
    "trunc",
]  # fmt: skip
BINARY = [
    "add", "arctan2", "divide", "equal", "floor_divide", "greater", "greater_equal", "less",
    "less_equal", "logaddexp", "logical_and", "logical_or", "maximum", "minimum", "multiply",
    "not_equal", "power", "remainder", "subtract",
]  # fmt: skip
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
SCANS = ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"]
REDUCTIONS = ["sum", "prod", "max", "min", "argmax", "argmin"]
OPTIMIZERS = [
    "SGD", "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "AdaDelta", "Adafactor", "Lion",
    "Muon",
]  # fmt: skip
TRAINING = ["--batch=4", "--context=16", "--width=32", "--layers=1"]


def data(*shape):
    """Distinct values between 0.2 and 0.9."""
    return (0.55 + 0.35 * np.sin(np.arange(np.prod(shape)) ** 2.0)).reshape(shape).astype("f")


def with_gradient(function):
    return lambda x: [
        function(x),
        mx.grad(lambda x: mx.sin(function(x)).astype(mx.float32).sum())(x),
    ]


def elementwise(x):
    whole, z = (x * 9).astype(mx.int32), x + 1j * x[::-1]
    return [
        *(getattr(mx, name)(x) for name in UNARY),
        *(getattr(mx, name)(x, x[0]) for name in BINARY),
        *(getattr(mx, name)(whole, whole[0]) for name in BITWISE),
        *(mx.arccosh(x + 1), mx.logical_not(whole), ~whole, mx.imag(mx.conj(z))),
        *(mx.where(x > 0.5, x, 2), mx.full((2, 32), x[0])),
    ]


def layout(x):
    rows, whole = mx.array([3, 0, 3]), x[:, :3].argmax(1)
    modes = ["set", "add", "multiply", "maximum", "minimum"]
    return [
        *(mx.contiguous(x.T).reshape(16, -1), mx.broadcast_to(x[1, ::-2], (2, 16))),
        *(mx.view(x, mx.int16), mx.as_strided(x, (3, 4), (2, 1), 1), mx.stop_gradient(x)),
        *(mx.concatenate([x, x[:1]]), x.at[1:3, ::2].set(x[0, :16]), mx.depends(x, [x * 2])),
        *(x[rows], x[whole, whole], *(getattr(x.at[rows], mode)(x[:3]) for mode in modes)),
        mx.random.normal((3,), key=whole[:2]),
        mx.random.uniform(shape=(3,), key=whole[:2]),
    ]


def ordering(x):
    return [
        *(getattr(mx, name)(x, 1) for name in SCANS + REDUCTIONS),
        *(mx.sort(x), mx.argsort(x, 0), mx.topk(x, 3), mx.fast.shared_sum(x, 2)),
        mx.fast.reduce(x, "sum", 1, mx.fast.ReduceStrategy(True, False)),
    ]


def decompositions(x):
    square = x @ x.T / 8 + mx.diag(mx.arange(8.0))
    return [
        *(linalg.cholesky(square), linalg.solve(square, x), linalg.solve_triangular(square, x)),
        *(linalg.det(square / 4), *linalg.slogdet(square), *linalg.lu(square[::-1])),
        *(*linalg.lu_factor(x.T), *map(mx.abs, linalg.qr(square)), linalg.pinv(square)),
        *(*map(mx.abs, linalg.eigh(square)), linalg.svd(x)[1], mx.abs(linalg.eig(square)[0]).sum()),
        mx.grad(lambda s: linalg.det(s / 4))(square),
    ]


def attention(x, dtype, **options):
    heads = mx.tile(x, 2).reshape(1, 4, 2, 64).astype(dtype)
    return mx.fast.scaled_dot_product_attention(
        heads, heads[:, :2], heads[:, 2:], scale=0.2, **options
    )


def quantized(x):
    words, scales, biases = mx.quantize(mx.array(data(2, 4, 32)), 32, 4)
    return (
        mx.quantized_matmul(x, words[0], scales[0], biases[0], group_size=32)
        + mx.gather_qmm(x, words, scales, biases, None, mx.array([1]), group_size=32)[0]
        + mx.dequantize(words[0], scales[0] * x[0, 0], biases[0], 32).sum(1)
    )


def image(x):
    return x.reshape(1, 8, 8, 4)


DIFFERENTIATED = {
    "attention": lambda x: attention(x, mx.bfloat16, mask="causal"),
    "masked attention": lambda x: attention(x, mx.float32, mask=x[:2, :2], sinks=x[0, :4]),
    "norms": lambda x: mx.fast.rms_norm(x, x[0], 1e-5) + mx.fast.layer_norm(x, x[1], x[2], 1e-5),
    "rope": lambda x: mx.fast.rope(x[None], 16, traditional=False, base=9.0, scale=1.0, offset=3),
    "softmax": lambda x: mx.softmax(x, -1)[:, 0] + mx.fast.cross_entropy(x, mx.arange(8)),
    "matmul": lambda x: x @ x.T + mx.gather_mm(x, mx.stack([x.T, -x.T]), None, mx.array([1]))[0],
    "convolution": lambda x: mx.conv2d(image(x), x[0].reshape(2, 2, 2, 4) / 4, 2, 1),
    "transposed convolution": lambda x: mx.conv_transpose2d(image(x), x[0].reshape(2, 2, 2, 4), 2),
    "fourier": lambda x: mx.fft.irfft(mx.fft.fft(mx.fft.rfft(x), axis=0)) / 8,
    "quantized": quantized,
}
# Each takes `data(8, 32)`.
FUNCTIONS = {
    **{f.__name__: f for f in (elementwise, layout, ordering, decompositions)},
    **{name: with_gradient(f) for name, f in DIFFERENTIATED.items()},
}
SINCE_VERSION_2 = {
    "pooling": with_gradient(lambda x: nn.MaxPool2d(3, 2)(image(x)) + nn.AvgPool2d(3, 2)(image(x))),
    "checkpoint": with_gradient(mx.checkpoint(lambda x: mx.tanh(x @ mx.array(data(32, 4))))),
}


def loops(x):
    def step(c, row):
        mx.debug.print("{:.1f}", row[0])
        return mx.cond(row[0] > 0.55, lambda: mx.sin(c * row), lambda: c + x[0]), c

    halved = mx.while_loop(lambda c: c.sum() > 1, lambda c: c / 2, x)
    return [halved, *with_gradient(lambda x: mx.scan(step, x[1], x, reverse=True)[1])(x)]


def statistics(x):
    key, names = (
        mx.array([1, 2], mx.uint32),
        ["lgamma", "digamma", "erfc", "log_ndtr", "i0e", "i1e"],
    )
    return [
        *(getattr(mx, name)(x) for name in names),
        *with_gradient(lambda x: mx.random.gamma(2 * x, key=key))(x),
        mx.random.poisson(20 * x, key=key),
    ]


def selection(x):
    return [mx.argpartition(x, 5), mx.topk(x, 3)]


def gated_delta(x):
    q, shares = x.reshape(1, 8, 2, 16) / 4, x[None, :, :2]
    return mx.fast.gated_delta_update(q, q[:, ::-1], q, shares, shares)


def selective_scan(x):
    rows, few = x.reshape(1, 8, 32), x[None, :, :4]
    return apply(SELECTIVE_SCAN, [rows, rows, few, few, -x.T[:, :4], x.T[None, :, 4:]])


def segments(x):
    return [mx.segmented_mm(x, x.T, mx.array([[0, 9], [4, 32]]))]


def quantizing(x):
    return mx.quantize(x, 32, 3)


def attention_residual(x):
    return masked_attention(x)


def masked_attention(x):
    def total(q, sinks):
        mask = x[:, :8] > -0.5
        return mx.fast.scaled_dot_product_attention(
            q, q, q, scale=0.1, mask=mask, sinks=sinks
        ).sum()

    return mx.grad(total, (0, 1))(x[None, None], x[0, :1])


def norm_sums(x):
    def total(x, weight, bias):
        return (mx.square(x + mx.fast.layer_norm(x, weight, bias, 1e-5)) / 8).sum()

    return mx.grad(total, (0, 1, 2))(x, x[0], x[1])


def gelu_slope(x):
    return with_gradient(nn.gelu)(x)


def addmm(x):
    return [mx.addmm(x[0, :8], x, x.T)]


def upsampling(x):
    return with_gradient(lambda x: nn.Upsample((1.5, 0.7), "cubic")(image(x)))(x)


def activations(x):
    return [f(x) for f in (nn.silu, nn.gelu, nn.gelu_approx, nn.gelu_fast_approx)]


# With primitives that came after the archive of version 2. Each has a file in `functions/`.
SINGLE_FILES = {
    f.__name__: f
    for f in (
        loops,
        statistics,
        selection,
        quantizing,
        attention_residual,
        gated_delta,
        selective_scan,
        segments,
        masked_attention,
        addmm,
        upsampling,
        activations,
        norm_sums,
        gelu_slope,
    )
}


def shapeless(x):
    """It takes any number of rows."""
    scaled = mx.softmax(x @ mx.array(data(32, 4)), -1) * x.mean(1, keepdims=True)
    return [mx.concatenate([scaled.sum(0), mx.cumsum(x.max(1))]), mx.logsumexp(x, 0) + x.var()]


def network():
    return nn.Sequential(
        *(nn.Conv1d(4, 4, 3), nn.BatchNorm(4), nn.GELU(), nn.Linear(4, 32), nn.LayerNorm(32)),
        *(nn.QuantizedLinear(32, 4, group_size=32), nn.RMSNorm(4), nn.GRU(4, 2), nn.PReLU()),
    )


def optimizer(name):
    return getattr(optimizers, name)(0.01, **{"momentum": 0.9} if name == "SGD" else {})


def parameters(dtype):
    return {"w": mx.array(data(2, 3), dtype), "more": [mx.array(data(2), dtype)]}


def stepped(optimizer, given, steps):
    for _ in range(steps):
        given = optimizer.apply_gradients({"w": given["w"] * 2, "more": [-given["more"][0]]}, given)
    return given
