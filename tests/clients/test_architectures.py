"""mlx-lm's models with random weights, which need no download."""

import importlib

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from tests import devices
from tests.clients import RECORDED
from tests.helpers import EPSILON, extra_peak, launches, resident, run_script, wide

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


@pytest.mark.parametrize("name", ["mamba", "jamba", "recurrent_gemma", "mamba2"])
def test_a_state_space_model_reads_a_prompt_without_a_kernel_for_each_token(name, architectures):
    from mlx_lm.models.cache import make_prompt_cache

    model, tokens = architectures.build(name), mx.arange(600).reshape(1, -1) ** 2 % 37
    mx.eval(model.parameters(), tokens)
    cache = make_prompt_cache(model)
    parts = [model(tokens[:, cut], cache=cache) for cut in (slice(7), slice(7, None))]
    assert launches(parts) < tokens.size
    if name != "recurrent_gemma":  # whose window of attention differs between the two ways
        # Single tokens go through mlx-lm's own recurrence.
        cache = make_prompt_cache(model)
        steps = [wide(model(tokens[:, t : t + 1], cache=cache)) for t in range(300)]
        got = wide(mx.concatenate(parts, 1))[:, :300]
        np.testing.assert_allclose(got, np.concatenate(steps, 1), atol=2e-4 * abs(got).max())


def test_the_default_loss_keeps_no_second_copy_of_the_logits(architectures):
    from mlx_lm.tuner.trainer import default_loss

    model = nn.Sequential(nn.Embedding(8000, 8), nn.Linear(8, 8000, bias=False))
    model.set_dtype(mx.bfloat16)
    given = mx.arange(2 * 257).reshape(2, -1), mx.array([[3, 200], [0, 257]])
    mx.eval(model.parameters(), given)
    for work in (default_loss, nn.value_and_grad(model, default_loss)):
        peak = extra_peak(lambda work=work: mx.eval(work(model, *given)))
        assert 1 <= peak / (2 * 256 * 8000 * 2) < 1.3


def test_a_request_that_does_not_fit_leaves_the_model_usable(architectures, recorded):
    from mlx_lm.generate import generate_step

    model, expected = architectures.build("llama"), recorded["llama"]
    long, many = (mx.broadcast_to(mx.array(3), shape) for shape in ((2**29,), (2**24, 64)))
    for request in (
        lambda: list(generate_step(long, model, max_tokens=1, prefill_step_size=2**30)),
        lambda: mx.eval(model(many)),
    ):
        with pytest.raises(MemoryError):
            request()
        got = architectures.logits(model)
        np.testing.assert_allclose(got, expected, atol=2e-5 * abs(expected).max(), rtol=0)
