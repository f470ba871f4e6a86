"""mlx-lm's models with random weights, which need no download."""

import importlib

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from tests import devices
from tests.clients import RECORDED
from tests.helpers import EPSILON, launches, resident, run_script, wide

pytestmark = pytest.mark.outside
NAMES = [name for name, a in np.load(RECORDED).items() if a.ndim == 2]


@pytest.fixture
def architectures(mlx_lm, device):
    if devices.is_software():
        pytest.skip("Whole models are too slow on a software GPU.")
    return importlib.import_module("tests.clients.architectures")


@pytest.mark.parametrize("name", NAMES)
def test_an_architecture_gives_the_logits_of_mlx(name, architectures, recorded):
    got = architectures.logits(architectures.build(name))
    np.testing.assert_allclose(got, recorded[name], atol=2e-5 * abs(recorded[name]).max(), rtol=0)


@pytest.mark.parametrize("name", ["mamba2", "qwen3_next"])
def test_a_model_runs_its_own_metal_kernel(name, mlx_lm, recorded):
    devices.find("software-metal")
    script = f"""
        import nuvec as mx, nuvec.as_mlx
        from nuvec.core import device
        from tests.software import metal
        device.openers[mx.gpu] = lambda index: metal.backend(index, metal.driver())
        nuvec.as_mlx.install()
        from tests.clients import architectures
        with mx.stream(mx.cpu):
            model = architectures.build({name!r})
        with mx.profile.recording():
            logits = architectures.logits(model)
        print(([row.kernel for row in mx.profile.report()], metal.violations(), logits.tolist()))
    """
    kernels, violations, got = eval(run_script(script, NUVEC_DEVICE="gpu").stdout)
    assert [kernel for kernel in kernels if "ssm" in kernel or "gated_delta" in kernel]
    assert not violations
    np.testing.assert_allclose(got, recorded[name], atol=2e-5 * abs(recorded[name]).max(), rtol=0)


def test_generation_repeats_the_logits_of_mlx(architectures, recorded):
    from mlx_lm.generate import generate_step

    steps = generate_step(
        mx.array(architectures.PROMPT), architectures.build("llama"), max_tokens=3
    )
    expected = recorded["llama"][len(architectures.PROMPT) - 1]
    (token, scores), *rest = steps
    assert (token, len(rest)) == (expected.argmax(), 2)
    np.testing.assert_allclose(scores, expected - np.logaddexp.reduce(expected), atol=1e-4)


def test_lora_learns_over_a_quantized_base(architectures):
    from mlx_lm.tuner.trainer import default_loss
    from mlx_lm.tuner.utils import linear_to_lora_layers

    mx.random.seed(0)
    model = architectures.build("llama")
    model.set_dtype(mx.bfloat16)
    nn.quantize(model, 32)
    model.freeze()
    linear_to_lora_layers(model, 2, {"rank": 4, "scale": 4.0, "dropout": 0.0})
    batch, optimizer = mx.random.randint(0, 40, (2, 17)), optimizers.Adam(3e-3)
    losses = []
    for _ in range(30):
        (loss, _), gradients = nn.value_and_grad(model, default_loss)(
            model, batch, mx.array([[0, 17]] * 2)
        )
        optimizer.update(model, gradients)
        losses.append(loss.item())
    assert losses[0] > 3 and losses[-1] < 1


def test_a_gated_delta_layer_reads_a_prompt_in_one_kernel(architectures):
    model = architectures.build("qwen3_next")
    mx.profile.reset()
    with mx.profile.recording():
        mx.eval(model(mx.arange(30)[None]))
    assert [row.calls for row in mx.profile.report() if "gated_delta" in row.kernel] == [1]
    assert mx.metal.is_available() == (mx.device_info().get("driver") == "metal")


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_a_state_space_step_is_mlx_lms_in_fewer_kernels(architectures, dtype):
    step = importlib.import_module("mlx_lm.models.ssm").ssm_attn
    shapes = (2, 1, 6, 16), (6,), (2, 1, 3, 32), (2, 1, 3, 32), (6,), (2, 1, 6), (6,)
    given = [resident(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    given += [resident((2, 6, 16, 32)), (0.2, 2.0)]
    ours, theirs = step(*given), step.__wrapped__(*given)
    assert 2 * launches(ours) < launches(theirs)
    for got, expected in zip(ours, theirs, strict=True):
        assert got.dtype is expected.dtype
        np.testing.assert_allclose(wide(got), wide(expected), 0, 4 * EPSILON[dtype] * 30)
