"""Expressions whose results were recorded from MLX. `mx`, `nn` and `optim` are either library's."""

# ruff: noqa: E501

import copy
import pickle

import numpy as np

from tests.recorded import layers, operations

_PROGRAMS = [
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


GROUPS = {**operations.GROUPS, **layers.GROUPS, **{case[:60]: [case] for case in _PROGRAMS}}
LAYOUTS = {
    "plain": lambda mx, a: a,
    "transposed": lambda mx, a: mx.array(np.array(a).T.copy()).T,
    "reversed": lambda mx, a: mx.array(np.array(a)[..., ::-1].copy())[..., ::-1],
}


class Wrapper:
    def __init__(self, a):
        self.__mlx_array__ = lambda: a


def _quarters(*shape):
    """Values in [-2, 2], with ties."""
    count = np.prod(shape)
    return ((np.arange(count) ** 2 * 7 + np.arange(count) * 3 + 5) % 17 / 4 - 2).reshape(shape)


def data():
    square = _quarters(2, 3, 3)
    return {
        "a": _quarters(2, 3, 4),
        "x": np.array([[0.5, -1.25, 2.0, 0.0], [1.5, 0.25, -0.75, 3.0], [-2, 1, 1, 0.75]]),
        "v": _quarters(6),
        "n": np.array([[3, -1, 0, 2], [7, 3, -4, 1], [0, 5, 2, -1]], np.int32),
        "p": np.array([1, 2, 3], np.int32),
        "i": np.array([1, 0, 1], np.int32),
        "z": np.array([1 + 2j, -0.5j, 1 - 1j, -2 + 0.25j]),
        "odd": np.array([np.nan, np.inf, -np.inf, -0.0, 0, 1.5, -2]),
        "sq": square,
        "spd": square @ square.swapaxes(1, 2) + 4 * np.eye(3),
        "image": _quarters(2, 5, 6, 4),
        "taps": -_quarters(4, 2, 3, 4),
        "big": _quarters(40, 50),
        "w": np.sin(np.arange(2 * 3 * 128) ** 1.5).reshape(2, 3, 128) * [[[1e-3], [1], [40]]],
    }


def inputs(mx, layout):
    arrays = {name: LAYOUTS[layout](mx, mx.array(given)) for name, given in data().items()}
    return {**arrays, "s": mx.array(0.75), "empty": mx.zeros((0, 3)), "key": mx.random.key(11)}


def _plain(value, mx):
    if isinstance(value, mx.array):
        mx.eval(value)
        numbers = np.array(
            value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
        ).ravel()
        if numbers.dtype.kind in "fc":
            flat = numbers.view(numbers.real.dtype)
            numbers = np.array([float(f"{n:.8g}") for n in flat])
        dtype = str(value.dtype).split(".")[-1]
        return {"dtype": dtype, "shape": list(value.shape), "values": numbers.tolist()}
    if isinstance(value, dict):
        return [[key, _plain(value[key], mx)] for key in sorted(value)]
    if isinstance(value, complex):
        return [value.real, value.imag]
    return [_plain(item, mx) for item in value] if isinstance(value, (list, tuple)) else value


def runner(mx, nn, optim, utils, layout="plain"):
    """A function from a case to its result, or to the type of its exception, in JSON's types."""
    names = inputs(mx, layout)

    def trained(optimizer):
        model = nn.Linear(4, 2)
        for _ in range(3):
            loss = nn.value_and_grad(model, lambda: mx.square(model(names["x"][:2])).mean())
            optimizer.update(model, loss()[1])
        return model.parameters(), optimizer.state

    def applied(layer, *shapes):
        """A layer's result on random inputs, and the gradients of those and of its parameters."""
        given = [mx.random.normal(shape) * 2 for shape in shapes]
        model = layer if isinstance(layer, nn.Module) else nn.Module()

        def loss(parameters, given):
            model.update(parameters)
            out = layer(*given)
            out = mx.stack(out) if isinstance(out, tuple) else out
            return mx.sin(out).sum(), out

        (_, out), slopes = mx.value_and_grad(loss, (0, 1))(model.trainable_parameters(), given)
        return out, utils.tree_flatten(slopes)

    def updated(a, statement):
        scope = {**names, "a": mx.array(a)}
        exec(statement, scope)
        return scope["a"]

    def printed(precision, a):
        with mx.printoptions(precision):
            return repr(a)

    dtypes = [getattr(mx, name) for name in operations.DTYPES if name != "float64"]
    names.update(mx=mx, nn=nn, optim=optim, np=np, copy=copy, pickle=pickle, dtypes=dtypes)
    names.update(
        applied=applied, trained=trained, updated=updated, printed=printed, Wrapper=Wrapper
    )
    names.update(tree_flatten=utils.tree_flatten, utils=utils)

    def run(case):
        mx.random.seed(5)
        scope = {**names, "x": names["x"][:2]} if case in _PROGRAMS else dict(names)
        try:
            return _plain(eval(case, scope), mx)
        except Exception as error:
            kinds = (
                kind.__name__ for kind in type(error).__mro__[:-3] if kind.__module__ == "builtins"
            )
            return f"raises {' '.join(kinds)}"

    return run
