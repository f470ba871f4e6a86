"""What a program that was written for PyTorch does by habit: it works, or says what to change."""

import types

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers

pytestmark = pytest.mark.usefixtures("on_the_cpu")


class Tensor:
    """Like PyTorch's: it can change, has a hash, and with one element passes for an integer."""

    def __init__(self, values):
        self.values = np.array(values)

    def __hash__(self):
        return id(self)

    def __index__(self):
        return self.values.item()

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


class Parameter(Tensor):
    requires_grad = True

    def __dlpack__(self, **options):
        raise BufferError


FOREIGN = pytest.mark.parametrize("foreign", [Tensor, np.array])


@pytest.mark.parametrize("index", [[1], [2, 0], [True, False, True], 1])
def test_a_tensor_indexes_as_an_array_does(index):
    expected = np.arange(6).reshape(3, 2)
    a = mx.array(expected)
    assert a[Tensor(index)].tolist() == expected[index].tolist()
    a[Tensor(index), 1] = expected[index, 1] = -1
    assert a.tolist() == expected.tolist()


@FOREIGN
def test_compile_takes_no_other_array_for_a_constant(foreign):
    batch = {"x": foreign([1.0])}
    with pytest.raises(ValueError, match=r"convert it with nuvec\.array"):
        mx.compile(lambda batch: mx.array(batch["x"]))(batch)
    with pytest.raises(ValueError, match=r"convert it with nuvec\.array"):
        mx.compile(lambda: mx.array(batch["x"]), inputs=batch)()


def test_compile_follows_a_tensor_that_an_object_holds():
    batch = types.SimpleNamespace(x=Tensor([1.0]))
    doubled = mx.compile(lambda batch: 2 * mx.array(batch.x))
    assert doubled(batch).item() == 2
    batch.x.values += 1
    assert doubled(batch).item() == 4


@FOREIGN
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("method", ["load_weights", "update"])
def test_weights_of_another_library_are_not_skipped(foreign, strict, method):
    with pytest.raises(ValueError, match=r"'weight'.*convert it with nuvec\.array"):
        getattr(nn.Linear(1, 1, bias=False), method)({"weight": foreign([[1.0]])}, strict=strict)


@FOREIGN
def test_a_loss_takes_the_labels_as_a_loader_gives_them(foreign):
    logits = mx.log(mx.array([[0.75, 0.25]]))
    assert nn.losses.cross_entropy(logits, foreign([1])).item() == pytest.approx(np.log(4))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_schedule_may_subtract_from_the_step(compiled):
    optimizer = optimizers.SGD(lambda step: 1 + mx.maximum(step - 2, 0))
    parameters = {"p": mx.array(0.0)}
    state = [parameters, optimizer.state]

    def step():
        optimizer.update(parameters, {"p": mx.array(-1.0)})

    for run in [mx.compile(step, state, state) if compiled else step] * 4:
        run()
    assert parameters["p"].item() == 1 + 1 + 1 + 2


def test_an_update_of_a_dict_keeps_what_has_no_gradient():
    one, layer = mx.array(1.0), nn.Linear(1, 1).apply(mx.ones_like)
    parameters = {"a": {"w": one, "b": one}, "list": [one, one, one], "layer": layer}
    gradients = {"a": {"w": one}, "list": [{}, one], "layer": {"bias": mx.ones(1)}}
    optimizers.SGD(1.0).update(parameters, gradients)
    assert {name: a.item() for name, a in parameters["a"].items()} == {"w": 0, "b": 1}
    assert [a.item() for a in parameters["list"]] == [1, 0, 1]
    assert parameters["layer"] is layer
    assert (layer.weight.item(), layer.bias.item()) == (1, 0)


def test_a_buffer_is_saved_and_never_trained(tmp_path):
    def build(table):
        layer = nn.Linear(1, 1, bias=False).apply(mx.ones_like)
        layer.register_buffer("table", mx.array([table]))
        return nn.Sequential(layer)

    model = build(2.0).freeze().unfreeze().unfreeze(keys="table")
    (layer,) = model.layers
    _, gradients = nn.value_and_grad(model, lambda: model(layer.table).sum())()
    optimizers.SGD(1.0).update(model, gradients)
    model.save_weights(tmp_path / "model.npz")
    (loaded,) = build(0.0).load_weights(tmp_path / "model.npz").layers
    assert (loaded.weight.item(), loaded.table.item()) == (1 - 2, 2)


@pytest.mark.parametrize("kind", [optimizers.SGD, optimizers.AdamW, optimizers.Adafactor])
def test_a_step_leaves_indices_and_packed_weights_alone(kind):
    model = nn.QuantizedLinear(64, 4).unfreeze()
    model.order, words = mx.arange(4), model.weight.tolist()
    _, gradients = nn.value_and_grad(model, lambda: model(mx.ones(64))[model.order].sum())()
    optimizer = kind(0.1, weight_decay=0.1)
    optimizer.update(model, gradients)
    optimizer.update(model, optimizers.clip_grad_norm(gradients, 1.0)[0])
    assert (model.order.tolist(), model.weight.tolist()) == ([0, 1, 2, 3], words)
    assert (model.bias < 0).all()


def test_batch_norm_takes_volumes():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 6))
    expected = (x - x.mean((0, 1, 2, 3))) / np.sqrt(x.var((0, 1, 2, 3)) + 1e-5)
    np.testing.assert_allclose(nn.BatchNorm(6)(mx.array(x)), expected, atol=1e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_running_statistics_arrive_in_a_model_of_16_bits(compiled):
    norm, x = nn.BatchNorm(1), mx.array([[9.0], [11.0]], mx.bfloat16)
    norm.set_dtype(mx.bfloat16)
    step = mx.compile(lambda x: norm(x), norm.state, norm.state) if compiled else norm
    for _ in range(100):
        mx.eval(step(x), norm.state)
    assert [norm.running_mean.item(), norm.running_var.item()] == pytest.approx([10, 2], 1e-3)
    assert norm.eval()(x).dtype == mx.bfloat16


def test_a_transformers_masks_are_optional():
    model, x = nn.Transformer(4, 2, 1, 1), mx.random.normal((1, 3, 4))
    seen = mx.ones((3, 3), mx.bool_)
    np.testing.assert_allclose(model(x, x), model(x, x, seen, seen, seen), atol=1e-5)


IMAGES = (2, 1, 4, 4)  # with the channels first
MISTAKES = {
    "BatchNorm.*must be the last axis": lambda: nn.BatchNorm(1, affine=False)(mx.ones(IMAGES)),
    "GroupNorm.*must be the last axis": lambda: nn.GroupNorm(1, 1)(mx.ones(IMAGES)),
    "InstanceNorm.*the last axis": lambda: nn.InstanceNorm(1, affine=True)(mx.ones(IMAGES)),
    "conv.*must be the last axis": lambda: nn.Conv2d(1, 2, 1)(mx.ones(IMAGES)),
    "not 'same'.*kernel_size // 2": lambda: nn.Conv1d(1, 1, 3, padding="same"),
    "swapaxes": lambda: mx.ones(IMAGES).transpose(1, 2),
    "use reshape": lambda: mx.ones(IMAGES).view(2, -1),
    "give the model to its update": lambda: optimizers.Adam(nn.Linear(1, 1).parameters(), 0.1),
    r"Sequential\(\*layers\)": lambda: nn.Sequential([nn.ReLU()]),
    "must be a module": lambda: nn.value_and_grad(lambda x: x, nn.ReLU()),
    "mask > 0": lambda: nn.MultiHeadAttention(2, 1)(*[mx.ones((1, 2, 2))] * 3, mx.array([1, 0])),
    "such as nn.gelu": lambda: nn.TransformerEncoder(1, 2, 1, activation="gelu"),
    r"tensor.detach\(\)": lambda: mx.array(Parameter([1.0])),
    "'table'.*convert it": lambda: nn.ReLU().register_buffer("table", Tensor([1.0])),
    "torch.load": lambda: nn.ReLU().load_weights("model.pt"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_cure(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()
