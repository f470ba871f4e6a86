import copy
import pickle

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from nuvec.utils import tree_flatten, tree_map
from tests.helpers import launches, sample, values


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 3), nn.relu, nn.Linear(3, 1, bias=False)]
        self.extra = {"scale": mx.ones(1), "name": "text"}
        self._hidden = mx.zeros(1)
        self.count = 2

    def __call__(self, x):
        return nn.Sequential(*self.layers)(x) * self.extra["scale"]


def names(tree):
    return [name for name, _ in tree_flatten(tree)]


def test_parameters_are_the_public_arrays():
    assert names(Model().parameters()) == [
        "layers.0.weight",
        "layers.0.bias",
        "layers.2.weight",
        "extra.scale",
    ]


@pytest.mark.parametrize(
    "held, name",
    [
        (lambda model: (nn.relu, nn.Linear(2, 2)), "held"),
        (lambda model: [(nn.Linear(2, 2), nn.LayerNorm(2))], "held.0"),
        (lambda model: {"a": ([{"b": nn.Sequential(nn.Linear(2, 2))}],)}, "held.a"),
        (lambda model: (model,), "held"),
    ],
)
def test_a_layer_in_a_tuple_is_not_silently_left_out(held, name, tmp_path):
    model = Model()
    names = dict(tree_flatten(model.parameters())).keys()
    model._held, model.constants = held(model), (nn.ReLU(), (3, 3), mx.ones(2))
    assert dict(tree_flatten(model.parameters())).keys() == names
    model.held = held(model)
    for use in (
        model.parameters,
        nn.value_and_grad(model, lambda: model.extra["scale"].sum()),
        lambda: model.save_weights(tmp_path / "weights.npz"),
    ):
        with pytest.raises(TypeError, match=f"Model.{name} is a tuple that holds a layer"):
            use()


def test_freezing():
    model = Model().freeze(keys="weight")
    assert names(model.trainable_parameters()) == ["layers.0.bias", "extra.scale"]
    assert names(model.freeze().trainable_parameters()) == []
    assert names(model.unfreeze(recurse=False).trainable_parameters()) == ["extra.scale"]
    with pytest.raises(KeyError, match="missing"):
        model.freeze(keys="missing", strict=True)


def test_modes_dtypes_and_replacing_modules():
    model = Model().eval()
    model.set_dtype(mx.float16)
    assert not model.layers[0].training
    assert (model.layers[2].weight.dtype, model._hidden.dtype) == (mx.float16, mx.float32)
    model.update_modules({"layers": [nn.Identity()]})
    assert [
        type(m).__name__
        for _, m in tree_flatten(model.leaf_modules(), is_leaf=lambda m: isinstance(m, nn.Module))
    ] == ["Identity", "Linear"]


def test_a_deep_copy_is_independent():
    model = Model()
    copied = copy.deepcopy(model)
    model.extra["scale"] += 1
    assert (copied.extra["scale"].item(), copied.count, copied.training) == (1, 2, True)


def test_weights_round_trip(tmp_path):
    first, second = Model(), Model()
    first.save_weights(tmp_path / "w.safetensors")
    second.load_weights(tmp_path / "w.safetensors")
    np.testing.assert_array_equal(values(second.layers[2].weight), values(first.layers[2].weight))


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda weights: weights.pop("extra.scale"), "Missing 1 parameters: extra.scale"),
        (lambda weights: weights.update(other=mx.ones(1)), "not in model: other"),
        (
            lambda weights: weights.update({"extra.scale": mx.ones(2)}),
            r"shape \(2,\) for parameter extra.scale",
        ),
    ],
)
def test_strict_loading_names_the_fault_and_changes_nothing(change, message):
    model, weights = Model(), dict(tree_flatten(Model().parameters()))
    before = model.layers[0].weight
    change(weights)
    with pytest.raises(ValueError, match=message):
        model.load_weights(list(weights.items()))
    assert model.layers[0].weight is before


@pytest.mark.parametrize("optimizer", [optimizers.SGD, optimizers.AdamW])
def test_a_line_is_fitted_and_frozen_parameters_stay(optimizer, device):
    mx.random.seed(0)
    model, x, optimizer = nn.Linear(2, 1).freeze(keys="bias"), sample((16, 2)), optimizer(0.05)
    bias = model.bias.item()
    y = x @ mx.array([[2.0], [-1.0]]) + bias
    for _ in range(80):
        optimizer.update(
            model, nn.value_and_grad(model, lambda: nn.losses.mse_loss(model(x), y))()[1]
        )
        mx.eval(model, optimizer.state)
    np.testing.assert_allclose(values(model.weight), [[2, -1]], atol=0.1)
    assert (model.bias.item(), optimizer.step.item()) == (bias, 80)


def test_adam_in_float16_survives_a_zero_gradient():
    updated = optimizers.Adam(0.1).apply_gradients(
        {"w": mx.zeros(2, mx.float16)}, {"w": mx.ones(2, mx.float16)}
    )
    assert (updated["w"].dtype, updated["w"].tolist()) == (mx.float16, [1, 1])


def test_one_error_lists_every_fault_of_the_weights(tmp_path):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(12)))
    mx.savez(tmp_path / "w.npz", **{"layers.0.bias": mx.ones(3), "extra": mx.ones(1)})
    with pytest.raises(ValueError, match=r"Missing.*layers\.9\.weight.*not in.*extra.*\(3,\)"):
        model.load_weights(tmp_path / "w.npz")
    model.save_weights(tmp_path / "w.npz")
    saved = np.load(tmp_path / "w.npz")["layers.11.weight"]
    np.testing.assert_array_equal(saved, values(model.layers[11].weight))


def test_a_compiled_activation_fuses_with_its_neighbours():
    a = mx.ones(5)
    mx.eval(a)
    assert launches(mx.compile(lambda a: nn.silu(a + 1) * a)(a)) == 1


def test_entries_are_attributes_and_survive_pickling():
    layer = pickle.loads(pickle.dumps(nn.Linear(2, 3)))
    layer["train"] = mx.ones(1)
    assert layer.weight is layer["weight"] and layer.weight.shape == (3, 2)
    assert callable(layer.train) and not hasattr(layer, "absent")


def test_names_that_are_numbers_or_have_dots_are_loaded_and_trained():
    model = nn.Module()
    model.heads, model.more = {"0": nn.Linear(1, 1), "1": nn.Linear(1, 1)}, {"a.q": nn.Linear(1, 1)}
    model.load_weights(
        {name: mx.full(a.shape, 7.0) for name, a in tree_flatten(model.parameters())}
    )
    parts = [optimizers.SGD(1.0), optimizers.SGD(0.5)]
    optimizers.MultiOptimizer(parts, [lambda path, _: "bias" in path]).update(
        model, model.parameters()
    )
    for layer in (*model.heads.values(), model.more["a.q"]):
        assert (layer.weight.item(), layer.bias.item()) == (3.5, 0)


@pytest.mark.parametrize("layer", [nn.Identity(), nn.Dropout().eval(), nn.Sequential()])
def test_a_layer_that_does_nothing_gives_an_array_of_its_own(layer):
    x = mx.zeros(1)
    y = layer(x)
    y += 1
    assert x.item() == 0


def test_a_mostly_frozen_models_gradient_and_state_keep_the_shape_of_its_tree():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 1)).freeze()
    model.layers[2].unfreeze(keys="bias")
    before, optimizer = model.layers[2].bias.item(), optimizers.SGD(0.5, momentum=0.9)
    _, gradients = nn.value_and_grad(model, lambda x: model(x).sum())(mx.ones((3, 2)))
    expected = {"layers": [{}, {"layers": [{}]}, {"bias": [3.0]}]}
    assert tree_map(mx.array.tolist, gradients) == expected
    optimizer.update(model, gradients)
    assert model.layers[2].bias.item() == pytest.approx(before - 1.5)
    assert optimizer.state["layers"][:2] == expected["layers"][:2]


def test_a_subclass_can_find_further_attributes():
    class Forwarding(nn.Linear):
        def __getattr__(self, key):
            return 7 if key == "seven" else super().__getattr__(key)

    layer = type("Further", (Forwarding,), {})(2, 3)
    assert (layer.seven, layer.bias.shape, hasattr(layer, "eight")) == (7, (3,), False)
