"""Cases for layers, losses, initializers and optimizers. Both libraries draw the same weights."""

# ruff: noqa: E501

_ACTIVATIONS = (
    "celu elu glu hard_shrink hard_tanh hardswish leaky_relu log_sigmoid mish relu2 relu6 selu "
    "sigmoid softmax softmin softplus softshrink softsign tanh"
)
_MODULES = (
    "CELU(2.) ELU(2.) GLU(0) HardShrink(1.) HardTanh() Hardswish() LeakyReLU(.2) LogSigmoid() "
    "LogSoftmax() Mish() PReLU(4) ReLU2() ReLU6() SELU() Sigmoid() Softmax() Softmin() Softplus() "
    "Softshrink(1.) Softsign() Tanh()"
)
_RESIZES = [
    f"{factor}, {options}"
    for factor in ("2", "(1.5, 2.4)", "(0.5, 0.7)")
    for options in ("'nearest'", "'linear'", "'linear', True", "'cubic'", "'cubic', True")
] + ["0.5, 'linear', antialias=True", "(0.5, 2), 'cubic', antialias=True"]

# fmt: off
_LAYERS = {
    "activations": [(f"nn.{name}", "(2, 4)") for name in _ACTIVATIONS.split()] + [(f"nn.{made}", "(2, 4)") for made in _MODULES.split()],
    "linear": [("nn.Bilinear(3, 4, 2)", "(2, 3), (2, 4)"), ("nn.Dropout2d()", "(2, 2, 2, 4)"), ("nn.Dropout3d()", "(2, 1, 2, 4)")],
    "convolutions": [
        ("nn.Conv1d(4, 2, 3, 2, 1, groups=2)", "(1, 5, 4)"), ("nn.Conv2d(2, 2, (2, 3), padding=1, dilation=2)", "(1, 4, 4, 2)"),
        ("nn.Conv3d(1, 2, 2, bias=False)", "(1, 2, 3, 2, 1)"), ("nn.ConvTranspose1d(2, 1, 3, 2, 1, output_padding=1)", "(1, 3, 2)"),
        ("nn.ConvTranspose2d(2, 1, 2, 2)", "(1, 2, 2, 2)"), ("nn.ConvTranspose3d(1, 1, 2)", "(1, 1, 2, 2, 1)"),
    ],
    "pooling": [
        (f"nn.{kind}Pool{options}", shape) for kind in ("Max", "Avg")
        for options, shape in (("1d(2)", "(2, 5, 2)"), ("2d(3, 2, 1)", "(1, 5, 4, 2)"), ("3d((1, 2, 2), 1)", "(1, 2, 3, 2, 1)"))
    ],
    "upsample": [(f"nn.Upsample({options})", "(1, 4, 6, 1)") for options in _RESIZES],
    "recurrent": [
        (f"nn.{kind}(3, 2, {bias})", shapes) for kind in ("RNN", "GRU", "LSTM") for bias in (True, False)
        for shapes in ("(3, 3)", "(2, 3, 3), (2, 2)")
    ],
    "positions": [
        ("nn.SinusoidalPositionalEncoding(6)", "(3,)"), ("nn.ALiBi()", "(1, 6, 2, 3)"),
        ("nn.SinusoidalPositionalEncoding(4, 0.1, 2, 1.5, True, True)", "(2, 1)"),
    ],
    "transformer": [
        ("nn.MultiHeadAttention(4, 2, 3, 2, value_output_dims=3, bias=True)", "(1, 2, 3), (1, 3, 2), (1, 3, 2), (2, 3)"),
        ("nn.TransformerEncoder(1, 4, 2, 3, checkpoint=True)", "(1, 3, 4), (3, 3)"),
        *((f"nn.Transformer(4, 2, 1, 1, 3, 0.2, norm_first={first})", "(1, 3, 4), (1, 2, 4), (3, 3), (2, 2), (2, 3)") for first in (True, False)),
    ],
    "quantized": [("nn.QuantizedLinear(64, 2)", "(1, 64)"), ("nn.Linear(32, 2).to_quantized(mode='mxfp4')", "(2, 32)")],
    "losses": [
        *((f"nn.losses.{name}_loss", "(2, 4), (2, 4)") for name in ["l1", "smooth_l1", "huber", "log_cosh", "kl_div", "hinge", "cosine_similarity"]),
        *((f"nn.losses.{name}", "(2, 4), (2, 4), (2, 4)") for name in ["binary_cross_entropy", "margin_ranking_loss", "triplet_loss"]),
        ("lambda a, b: nn.losses.gaussian_nll_loss(a, b, mx.exp(a), True)", "(3,), (3,)"),
        ("lambda a, b: nn.losses.binary_cross_entropy(mx.sigmoid(a), b, with_logits=False)", "(3,), (3,)"),
        ("lambda a: nn.losses.nll_loss(a, mx.array([2, 0]), reduction='sum')", "(2, 4)"),
        ("lambda a, b: nn.losses.smooth_l1_loss(a, b, 0.5)", "(6,), (6,)"),
    ],
}
GROUPS = {f"nn {name}": [f"applied({layer}, {shapes})" for layer, shapes in rows] for name, rows in _LAYERS.items()} | {
    "nn others": [
        "[nn.step(x), nn.Step(0.25)(x), nn.MultiHeadAttention.create_additive_causal_mask(3), nn.ALiBi()(mx.zeros((1, 2, 1, 3)), 2)]",
        "[(layer := nn.QuantizedEmbedding(3, 32, 32, 8))(mx.array([2, 0])), layer.as_linear(mx.ones(32)), list(layer.parameters())]",
        "[(layer := nn.QQLinear(32, 2, mode='mxfp8')).eval().parameters(), layer.train().parameters()]",
        "[nn.quantize(model := nn.Sequential(nn.Embedding(2, 64), nn.ReLU(), nn.Linear(64, 2)), bits=3), repr(model), tree_flatten(model.trainable_parameters())]",
        "[nn.quantize(model := nn.Sequential(nn.Linear(64, 2), nn.Linear(64, 2)), class_predicate=lambda path, _: '1' in path and {'bits': 8}), repr(model)]",
        "[repr(layer) for layer in (nn.Conv2d(2, 4, 3), nn.Conv1d(2, 4, 3), nn.ConvTranspose3d(1, 1, 1), nn.MaxPool2d(2), nn.Upsample(2), nn.LSTM(1, 2), nn.Bilinear(1, 2, 3))]",
        "nn.Conv2d(3, 4, 1, groups=2)", "nn.Dropout2d()(x)", "nn.MultiHeadAttention(5, 2)", "nn.Upsample(2, 'other')", "nn.Upsample((2, 2))(x[None])",
        "nn.MaxPool2d((1, 2, 3))", "nn.losses.l1_loss(x, x[0])", "nn.init.identity()(x[0])",
    ],
    "nn initializers": [
        *(f"nn.init.{made}(mx.zeros((3, 3)))" for made in ["constant(2)", "normal(1,2)", "uniform(-1,3)", "identity()"]),
        *(f"nn.init.{name}()(mx.zeros((3, 2, 4)), gain=2)" for name in ["glorot_normal", "glorot_uniform", "he_normal", "he_uniform"]),
        "nn.init.he_normal()(x, 'fan_out')", "nn.init.orthogonal(2)(mx.zeros((2, 3)))", "(nn.init.sparse(0.3)(x) == 0).sum(1)",
    ],
    "nn optimizers": [f"trained(optim.{made})" for made in [
        "RMSprop(0.1)", "Adagrad(0.1)", "AdaDelta(1.0)", "Adamax(0.1)", "Lion(0.1, weight_decay=0.1)", "Muon(0.1)", "Muon(0.1, nesterov=False)",
        "Adafactor()", "Adafactor(0.1, beta_1=0.9, weight_decay=0.1, scale_parameter=False, relative_step=False)", "Adafactor(warmup_init=True)",
        "MultiOptimizer([optim.SGD(0.1), optim.Adam(0.1)], [lambda path, _: path == 'bias'])",
    ]] + ["optim.clip_grad_norm({'a': x, 'b': [x[0]]}, 1.0)", "optim.clip_grad_norm([x], 100.0)", "optim.RMSprop(0.1, -1)"],
    "nn schedules": [f"[optim.{made}(mx.array(step, mx.uint64)) for step in (0, 1, 3, 4, 9)]" for made in [
        "exponential_decay(1, 0.5)", "step_decay(1, 0.5, 2)", "cosine_decay(1, 4, 0.1)", "linear_schedule(0, 1, 4)",
        "join_schedules([optim.linear_schedule(0, 1, 3), optim.cosine_decay(1, 4), optim.exponential_decay(2, 0.5)], [3, 8])",
    ]] + ["optim.linear_schedule(0, 1, 0)", "optim.join_schedules([], [])"],
    "nn trees": [
        "utils.tree_map_with_path(lambda path, a, b: [path, a + b], {'a': [1, (2,)]}, {'a': [3, (4,)]})", "utils.tree_reduce(max, {'a': [1, 5], 'b': 2})",
        "utils.tree_reduce(lambda a, b: a - b, [1, [2]], 9)", "utils.tree_merge({'a': [1, {}], 'c': 3}, {'a': [{}, 2, 4], 'b': 5})",
        "utils.tree_merge([1], [2], max)", "utils.tree_merge([1], [2])",
    ],
}
# fmt: on
