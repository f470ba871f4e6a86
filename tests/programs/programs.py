"""Small programs, written as users write them.

Each function gives a step, the step's arguments, and the state that the step reads and replaces.
"""

import llama
import numpy as np
import train
from checkpoint import Settings

import nuvec as mx
from nuvec import nn, optimizers
from tests.helpers import ROOT, sample

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def numbers(limit, *shape):
    return mx.array(np.random.default_rng(0).integers(0, limit, shape, np.int32))


def tiny_llama(layers=2, width=64):
    config = Settings(ROOT / "none.json", required=False)
    config.update(hidden_size=width, intermediate_size=2 * width, vocab_size=128)
    config.update(num_attention_heads=4, num_key_value_heads=2, num_hidden_layers=layers)
    mx.random.seed(0)
    return llama.Llama(config)


def decoding(model):
    state = [[mx.zeros((1, 2, 256, 16), model.norm.weight.dtype) for _ in "kv"] for _ in "12"]

    def step(token, *place):
        cache = [llama.Cache(arrays, 256, llama.Place(*place)) for arrays in state]
        return mx.argmax(model(token, cache, only_last=True), -1)

    return step, [numbers(128, 1, 1), *llama.Place.at(40, 2, 256)], [state, model.state]


def training(model, optimizer, loss, *batch):
    optimizer.init(model.trainable_parameters())

    def step(*batch):
        value, gradients = nn.value_and_grad(model, loss)(*batch)
        optimizer.update(model, gradients)
        return value

    return step, batch, [model.state, optimizer.state]


def classifying(model, optimizer, x, labels):
    def loss(x, labels):
        return nn.losses.cross_entropy(model(x), labels, reduction="mean")

    return training(model, optimizer, loss, x, labels)


@program
def decoder_token():
    return decoding(tiny_llama())


@program
def decoder_token_4_bits():
    model = tiny_llama()
    model.set_dtype(mx.bfloat16)
    nn.quantize(model, 32, 4)
    return decoding(model)


@program
def decoder_prompt():
    model = tiny_llama()
    model.set_dtype(mx.bfloat16)
    return model, [numbers(128, 1, 96)], model.state


@program
def sampling_top_p():
    def step(logits):
        probabilities = mx.softmax(logits / 0.8, -1)
        order = mx.argsort(-probabilities, -1)
        ranked = mx.take_along_axis(probabilities, order, -1)
        kept = mx.where(mx.cumsum(ranked, -1) - ranked < 0.9, mx.log(ranked), -mx.inf)
        return mx.take_along_axis(order, mx.random.categorical(kept)[:, None], -1)

    return step, [sample((2, 4096))], mx.random.state


@program
def experts_layer():
    def step(x, router, up, down):
        gates = mx.softmax(x @ router, -1)
        chosen = mx.argpartition(-gates, 1, -1)[:, :2]
        hidden = nn.silu(mx.gather_mm(x[:, None, None], up, rhs_indices=chosen))
        out = mx.gather_mm(hidden, down, rhs_indices=chosen)[:, :, 0]
        return (out * mx.take_along_axis(gates, chosen, -1)[..., None]).sum(1)

    return step, [sample(shape) for shape in ((16, 64), (64, 8), (8, 64, 32), (8, 32, 64))], []


@program
def encoder_inference():
    model = nn.TransformerEncoder(2, 64, 4, 128)
    return lambda x: model(x, None).mean(1), [sample((2, 32, 64))], model.state


@program
def transformer_training():
    tokens = numbers(256, 4, 33)
    model = train.Transformer(64, 2, 32)
    return classifying(model, optimizers.AdamW(1e-3), tokens[:, :-1], tokens[:, 1:])


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 16, 1), nn.ReLU()),
        *(lambda x: x.mean((1, 2)), nn.Linear(16, 10)),
    )


@program
def cnn_training():
    images, labels = sample((8, 16, 16, 3)), numbers(10, 8)
    return classifying(convolutional(), optimizers.SGD(0.1, 0.9), images, labels)


@program
def cnn_inference():
    model = convolutional().eval()
    return model, [sample((8, 16, 16, 3))], model.state


@program
def upsampling_decoder():
    layers = nn.ConvTranspose2d(8, 8, 2, 2), nn.GroupNorm(2, 8), nn.SiLU(), nn.Upsample(2, "linear")
    model = nn.Sequential(*layers, nn.Conv2d(8, 3, 3, padding=1))
    return model, [sample((2, 8, 8, 8))], model.state


@program
def lstm_training():
    model = nn.Sequential(nn.LSTM(16, 32), lambda pair: pair[0][:, -1], nn.Linear(32, 4))
    return classifying(model, optimizers.Adam(1e-3), sample((4, 8, 16)), numbers(4, 4))


@program
def mlp_training():
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 10))
    step, batch, state = classifying(
        model, optimizers.Adam(1e-3), sample((32, 64)), numbers(10, 32)
    )
    return step, batch, [state, mx.random.state]


@program
def embedding_training():
    model = nn.Embedding(1000, 32)

    def loss(users, items):
        return -nn.log_sigmoid((model(users) * model(items)).sum(-1)).mean()

    return training(model, optimizers.Adagrad(0.1), loss, *numbers(1000, 2, 256))


@program
def optimizer_update():
    parameters = {f"w{i}": sample((16, 8 + i), mx.bfloat16) for i in range(12)}
    optimizer = optimizers.AdamW(optimizers.cosine_decay(1e-3, 100), bias_correction=True)
    optimizer.init(parameters)

    def step(gradients):
        clipped, norm = optimizers.clip_grad_norm(gradients, 1.0)
        optimizer.update(parameters, clipped)
        return norm

    return step, [{name: a * 2 for name, a in parameters.items()}], [parameters, optimizer.state]


@program
def written_out_norm_gradient():
    def loss(x, scale):
        centred = x - x.mean(-1, keepdims=True)
        normed = centred * mx.rsqrt(centred.square().mean(-1, keepdims=True) + 1e-5)
        return nn.log_softmax(normed * scale).square().sum()

    return mx.grad(loss, (0, 1)), [sample((64, 256)), sample(256)], []


@program
def stencil():
    def step(u):
        around = sum(mx.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u + 0.1 * (around - 4 * u)

    return step, [sample((128, 128))], []


@program
def pairwise_forces():
    def step(p):
        gaps = p[None] - p[:, None]
        return (gaps * (gaps.square().sum(-1, keepdims=True) + 1e-2) ** -1.5).sum(1)

    return step, [sample((128, 3))], []


@program
def message_passing():
    def step(x, weights, source, target):
        return nn.relu(mx.zeros_like(x).at[target].add(x[source] * weights))

    return step, [sample((256, 32)), sample((2048, 1)), *numbers(256, 2, 2048)], []


@program
def k_means():
    def step(x, centres):
        nearest = (x[:, None] - centres).square().sum(-1).argmin(1)
        counts = mx.zeros(len(centres)).at[nearest].add(1)
        return mx.zeros_like(centres).at[nearest].add(x) / mx.maximum(counts, 1)[:, None]

    return step, [sample((512, 8)), sample((16, 8))], []


@program
def per_example_gradients():
    def loss(w, x, y):
        return mx.square(mx.tanh(x @ w).sum() - y)

    return (
        mx.vmap(mx.grad(loss), (None, 0, 0)),
        [sample((32, 16)), sample((24, 32)), sample(24)],
        [],
    )


@program
def spectrogram():
    def step(signal, filters):
        frames = mx.as_strided(signal, (31, 256), (128, 1)) * mx.hanning(256)
        return mx.log(mx.abs(mx.fft.rfft(frames)).square() @ filters + 1e-6)

    return step, [sample(4096), sample((129, 20), low=0)], []
