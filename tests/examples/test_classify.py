import re
from pathlib import Path

import classify
import numpy as np
import pytest
import resnet
import sklearn.datasets.images
from checkpoint import Settings
from PIL import Image

import nuvec as mx
from tests.helpers import run_python

PICTURES = [
    Path(sklearn.datasets.images.__file__).with_name(n) for n in ("china.jpg", "flower.jpg")
]
# From timm's names to those of the same network in transformers.
RENAMED = [
    (r"^conv1", "resnet.embedder.embedder.convolution"),
    (r"^bn1", "resnet.embedder.embedder.normalization"),
    (r"^fc", "classifier.1"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
    (r"conv(\d)", lambda found: f"layer.{int(found[1]) - 1}.convolution"),
    (r"bn(\d)", lambda found: f"layer.{int(found[1]) - 1}.normalization"),
    (r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
]


@pytest.mark.outside
def test_the_top_five_are_those_of_the_reference(reference, published, device):
    from safetensors.torch import load_file

    (torch, transformers), folder = reference, published("timm/resnet18.a1_in1k")
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    peer = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(layer_type="basic", **sizes)
    )
    weights = load_file(folder / "model.safetensors")
    for old, new in RENAMED:
        weights = {re.sub(old, new, name): a for name, a in weights.items()}
    peer.load_state_dict(weights)
    recipe = Settings(folder / "config.json")["pretrained_cfg"]
    images = np.stack([classify.read_image(path, recipe) for path in PICTURES])
    expected = peer.eval()(torch.tensor(images).permute(0, 3, 1, 2)).logits.detach().numpy()
    got = np.array(resnet.load(folder)(mx.array(images)))
    np.testing.assert_array_equal(np.argsort(-got)[:, :5], np.argsort(-expected)[:, :5])
    np.testing.assert_allclose(got, expected, atol=1e-3)


@pytest.mark.outside
def test_the_command_names_a_flower(published):
    model = published("timm/resnet18.a1_in1k")
    assert "daisy" in run_python("examples/classify.py", PICTURES[1], "--model", model).stdout


@pytest.mark.parametrize("mode, white", [("L", 255), ("RGBA", (255,) * 4), ("I;16", 65535)])
def test_a_picture_of_any_mode_gives_three_channels(tmp_path, mode, white):
    Image.new(mode, (9, 5), white).save(tmp_path / "white.PNG")
    pixels = classify.read_image(tmp_path / "white.PNG", {"input_size": [3, 4, 4]})
    np.testing.assert_array_equal(pixels, np.ones((4, 4, 3)))
