"""Speed must not cost quality: perplexities agree within 0.5%."""

import copy
import importlib

import numpy as np
import pytest

import nuvec as mx
from nuvec import nn, optimizers
from tests import devices

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module")
def measure(mlx_lm):
    return importlib.import_module("tests.clients.perplexity")


@pytest.mark.parametrize("bits", [16, 4])
def test_a_checkpoint_has_the_perplexity_that_it_has_on_mlx(bits, measure, recorded):
    got = measure.perplexity(measure.checkpoint(bits), mx.array(recorded["text"]).reshape(4, -1))
    assert got == pytest.approx(recorded[f"perplexity {bits}"], rel=0.005)


@pytest.fixture(scope="module")
def trained(measure, recorded):
    """A model with experts that has half learned the text, and that text."""
    from mlx_lm.models import qwen3_moe

    known, numbers = np.unique(recorded["text"], return_inverse=True)
    sizes = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 128}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    experts = {"num_experts": 16, "num_experts_per_tok": 4, "norm_topk_prob": True}
    arguments = qwen3_moe.ModelArgs(
        "qwen3_moe", **sizes, **heads, **experts, num_hidden_layers=2, vocab_size=len(known),
        mlp_only_layers=[0], decoder_sparse_step=1, rms_norm_eps=1e-6, rope_theta=1e4,
        tie_word_embeddings=False, max_position_embeddings=64,
    )  # fmt: skip
    with mx.stream(devices.find("gpu")):
        mx.random.seed(0)
        model, optimizer = qwen3_moe.Model(arguments), optimizers.Adam(4e-4)
        tokens = mx.array(numbers[: 32 * 64]).reshape(32, -1)

        def loss():
            return nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:], reduction="mean")

        for _ in range(8):
            optimizer.update(model, nn.value_and_grad(model, loss)()[1])
            mx.eval(model.parameters(), optimizer.state)
    return model, tokens


@pytest.mark.parametrize("bits", [16, 4])
def test_a_trained_model_has_the_cpus_perplexity_on_a_gpu(bits, measure, trained):
    model, tokens = trained
    with mx.stream(mx.cpu):
        model = measure.narrowed(copy.deepcopy(model), bits)
        expected = [measure.perplexity(model, rows) for rows in (tokens, tokens[:8])]
    assert 1.5 < expected[0] < model.args.vocab_size / 10
    # A prompt, a batch of tokens and a single one each have their own kernels.
    with mx.stream(devices.find("gpu")):
        got = [measure.perplexity(model, tokens, step) for step in (64, 1)]
        singles = [measure.perplexity(model, row[None], 1) for row in tokens[:8]]
    assert got == pytest.approx([expected[0]] * 2, rel=0.005)
    assert np.exp(np.log(singles).mean()) == pytest.approx(expected[1], rel=0.005)
