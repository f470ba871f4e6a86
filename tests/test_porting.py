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
    "torch.load": lambda: nn.ReLU().load_weights("model.pt"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_cure(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()
