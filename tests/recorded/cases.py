"""Expressions whose results were recorded from MLX. `mx`, `nn` and `optim` are either library's."""

# ruff: noqa: E501

import numpy as np

DTYPES = [
    "bool_",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "complex64",
]

CASES = [
    # Promotion.
    "[str((mx.zeros(1, a) + mx.zeros(1, b)).dtype).split('.')[-1] for a in dtypes for b in dtypes]",
    "[str((mx.zeros(1, a) * b).dtype).split('.')[-1] for a in dtypes for b in (True, 2, 2.5, 1j)]",
    "[str(f(mx.ones(2, a)).dtype).split('.')[-1] for a in dtypes[:-1] for f in (mx.sum, mx.mean, mx.max, mx.exp, mx.cumsum, mx.softmax)]",
    "[mx.array(v) for v in (1, 2**40, 1.5, True, 1j, [1, 2.5], [], [[True], [False]], np.arange(2), np.ones(2))]",
    "[mx.full((2,), 1), mx.arange(3, dtype=mx.float16), mx.arange(1, 2, 0.25), mx.linspace(0, 1, 3)]",
    "[repr(x), repr(mx.arange(40).reshape(2, 20)), repr(mx.array(True)), repr(mx.zeros((0, 2)))]",
    # Random streams.
    "mx.random.split(key, 3)",
    "mx.random.key(2**40 + 7)",
    "[mx.random.uniform(-1, 2, (5,), dtype, key=key) for dtype in (mx.float32, mx.float16, mx.bfloat16)]",
    "[mx.random.normal((2, 3), key=key), mx.random.normal((3,), mx.bfloat16, key=key), mx.random.normal((3,), loc=1, scale=3, key=key)]",
    "[mx.random.randint(-5, 50, (7,), key=key), mx.random.bernoulli(0.3, (9,), key=key)]",
    "[mx.random.gumbel((4,), key=key), mx.random.truncated_normal(-1, 1, (4,), key=key)]",
    "[mx.random.categorical(x, key=key), mx.random.categorical(x, 0, key=key), mx.random.categorical(x[0], key=key)]",
    "[mx.random.categorical(x, num_samples=5, key=key), mx.random.categorical(x, shape=(3, 2), key=key)]",
    "[mx.random.categorical(x[:1], key=key), mx.random.categorical(x[0], num_samples=9, key=key)]",
    "[mx.random.uniform(shape=(3,)), mx.random.normal(), mx.random.uniform()]",
    # Layers, from the same seed.
    "tree_flatten(nn.Sequential(nn.Linear(3, 2), nn.Embedding(2, 3), nn.LayerNorm(2), nn.BatchNorm(2)).parameters())",
    "repr(nn.Sequential(nn.Linear(3, 2), nn.Sequential(nn.RMSNorm(2), nn.GELU()), nn.Embedding(2, 3), nn.LayerNorm(2)))",
    "[name for name, _ in nn.Sequential(nn.ReLU(), nn.Sequential(nn.ReLU(), nn.ReLU())).named_modules()]",
    "[nn.Linear(4, 3)(x), nn.Dropout(0.4)(x), nn.RoPE(4)(x[None], 2)]",
    "[nn.gelu(x), nn.gelu_approx(x), nn.gelu_fast_approx(x), nn.silu(x), nn.relu(x), nn.log_softmax(x)]",
    "[layer(x[None]) for layer in (nn.GroupNorm(2, 4), nn.GroupNorm(2, 4, pytorch_compatible=True), nn.InstanceNorm(4), nn.RMSNorm(4))]",
    "[(layer := nn.BatchNorm(4))(x), layer.running_mean, layer.running_var, layer.eval()(x), (layer.unfreeze(), list(layer.trainable_parameters()))[1]]",
    "[nn.losses.cross_entropy(x, mx.array([3, 0]), label_smoothing=0.1), nn.losses.cross_entropy(x, mx.softmax(x, -1), reduction='sum'), nn.losses.mse_loss(x, -x)]",
    "trained(optim.SGD(0.1))",
    "trained(optim.SGD(0.1, 0.9, 0.01, 0.1))",
    "trained(optim.SGD(0.1, 0.9, nesterov=True))",
    "trained(optim.Adam(0.1))",
    "trained(optim.AdamW(0.1, weight_decay=0.2, bias_correction=True))",
    "trained(optim.AdamW(lambda step: 0.1 / (1 + step)))",
    # Transforms.
    "mx.grad(lambda a: (mx.array([1.0, 3.0, 3.0]) * a).max())(mx.ones(3))",
    "mx.grad(lambda a: (mx.maximum(a, 0) + mx.minimum(a, 0) * 3).sum())(mx.zeros(2))",
    "mx.grad(lambda a, b: (a * b).sum(), (0, 1))(x, x + 1)",
    "mx.grad(lambda a, b: (a * b).sum(), argnames='b')(x, b=x + 1)",
    "mx.grad(lambda a, b: (a * b).sum(), 0, ['b'])(x, b=x + 1)",
    # Exceptions.
    "x.sum(2)", "x.sum((0, 0))", "x.reshape(3, -1)", "x + mx.ones(3)", "x @ x", "x[0, 0, 0]", "x.item()",
    "mx.transpose(x, (0, 2))", "mx.concatenate([x, x], 2)", "mx.grad(lambda a: a)(x)", "-mx.array(True)",
    "mx.load('missing.safetensors')", "mx.random.uniform(dtype=mx.int32)", "nn.Linear(2, 2).update({'other': x})",
]  # fmt: skip


def _plain(value, mx):
    if isinstance(value, mx.array):
        numbers = np.array(value.astype(mx.float32) if value.dtype == mx.bfloat16 else value)
        flat = numbers.ravel().view(np.float32) if numbers.dtype.kind == "c" else numbers.ravel()
        return {
            "dtype": str(value.dtype).split(".")[-1],
            "shape": list(value.shape),
            "values": flat.tolist(),
        }
    if isinstance(value, dict):
        return [[key, _plain(value[key], mx)] for key in sorted(value)]
    return [_plain(item, mx) for item in value] if isinstance(value, (list, tuple)) else value


def run(case, mx, nn, optim, utils):
    """The result of a case, or the type of its exception, as JSON's types."""
    x = mx.array([[0.5, -1.25, 2.0, 0.0], [1.5, 0.25, -0.75, 3.0]])

    def trained(optimizer):
        model = nn.Linear(4, 2)
        for _ in range(3):
            optimizer.update(
                model, nn.value_and_grad(model, lambda: mx.square(model(x)).mean())()[1]
            )
        return model.parameters(), optimizer.state

    mx.random.seed(5)
    names = {
        "mx": mx,
        "nn": nn,
        "optim": optim,
        "np": np,
        "x": x,
        "trained": trained,
        "key": mx.random.key(11),
    }
    names.update(tree_flatten=utils.tree_flatten, dtypes=[getattr(mx, name) for name in DTYPES])
    try:
        return _plain(eval(case, names), mx)
    except Exception as error:
        return f"raises {type(error).__name__}"
