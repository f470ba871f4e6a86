import itertools
import re

import numpy as np
import train

import nuvec as mx
from nuvec.utils import tree_flatten
from tests import devices
from tests.helpers import ROOT, run_python

TEXT = ROOT / "examples" / "llama.py"


def torch_losses(torch, weights, layers, batches):
    f = torch.nn.functional
    w = {name: torch.tensor(np.array(a), requires_grad=True) for name, a in weights}
    optimizer = torch.optim.AdamW(w.values(), 2e-3)

    def linear(x, name):
        return f.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))

    def norm(x, name):
        return f.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    for batch in map(torch.tensor, batches):
        x = w["byte.weight"][batch[:, :-1]] + w["position.weight"]
        for block in (f"blocks.{i}." for i in range(layers)):
            q, k, v = (
                linear(norm(x, block + "attention_norm"), block + "qkv")
                .unflatten(2, (-1, 32))
                .transpose(1, 2)
                .chunk(3, 1)
            )
            x = x + linear(
                f.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2),
                block + "mix",
            )
            x = x + linear(
                f.gelu(linear(norm(x, block + "norm"), block + "expand")), block + "shrink"
            )
        loss = f.cross_entropy(
            linear(norm(x, "norm"), "head").flatten(0, 1), batch[:, 1:].flatten().long()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def test_the_first_steps_agree_with_pytorch(reference, device):
    width, layers, context, size, steps = (
        (32, 1, 12, 2, 3) if devices.is_software() else (128, 2, 64, 16, 20)
    )
    mx.random.seed(0)
    model = train.Transformer(width, layers, context)
    batches = list(itertools.islice(train.batches(TEXT.read_bytes(), size, context, 0), steps))
    expected = list(torch_losses(reference[0], tree_flatten(model.parameters()), layers, batches))
    losses = [loss.item() for loss in map(train.trainer(model, 2e-3), batches)]
    np.testing.assert_allclose(losses, expected, atol=1e-3, rtol=0)


def test_the_command_lowers_the_loss_and_resumes(tmp_path):
    def losses(*options):
        done = run_python(
            "examples/train.py", TEXT, "--steps=40", "--width=64", "--context=32", *options
        )
        return [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]

    first, resumed = losses("--output", tmp_path), losses("--model", tmp_path)
    assert first[0] > 5 and first[-1] < 3.6 and resumed[0] < 3.6


def test_a_text_that_is_too_short_is_refused(tmp_path):
    (tmp_path / "short.txt").write_text("abc")
    done = run_python("examples/train.py", tmp_path / "short.txt", check=False)
    assert done.returncode == 1 and "short.txt has 3 bytes" in done.stderr
