import json
import re

import numpy as np
import pytest
import resnet
from PIL import Image

from tests.helpers import run_python


def stripes(folder, count):
    """Two classes: noisy stripes that run across, and down."""
    random = np.random.default_rng(0)
    for name, axis in (("across", 0), ("down é", 1)):
        (folder / name).mkdir(parents=True)
        for i in range(count):
            waves = np.sin(np.indices((48, 48))[axis] / random.uniform(1, 2) + i)[..., None]
            pixels = 128 + 90 * waves + random.normal(0, 10, (48, 48, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{i}.png")


@pytest.mark.outside
def test_it_learns_skips_a_broken_picture_and_saves_a_classifier(published, tmp_path):
    source, model, pictures = (
        published("timm/resnet18.a1_in1k"),
        tmp_path / "model",
        tmp_path / "in",
    )
    model.mkdir()
    (model / "model.safetensors").symlink_to(source / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    config["pretrained_cfg"]["input_size"] = [3, 32, 32]
    (model / "config.json").write_text(json.dumps(config))
    stripes(pictures, 15)
    (pictures / "across" / "cut.png").write_bytes((pictures / "across/0.png").read_bytes()[:200])
    (pictures / "across" / ".DS_Store").write_text("hidden")
    command = ["examples/finetune.py", pictures, "--model", model, "--output", tmp_path / "out"]
    done = run_python(*command, "--batch=8", "--steps=10", "--device=cpu")
    assert re.findall(r"picture (\S+): .* skipped", done.stderr) == [
        str(pictures / "across/cut.png")
    ]
    assert "step 10/10" in done.stdout and "accuracy 100.0% of 6" in done.stdout.splitlines()[-1]
    named = run_python(
        "examples/classify.py", pictures / "down é/3.png", "--model", tmp_path / "out"
    )
    assert named.stdout.splitlines()[1].endswith("down é")
    assert resnet.load(tmp_path / "out").fc.weight.shape == (2, 512)


@pytest.mark.parametrize("classes, words", [((), "at least two classes"), (("a",), "two pictures")])
def test_too_few_pictures_are_refused(tmp_path, classes, words):
    from finetune import find_pictures

    for name in classes:
        (tmp_path / name).mkdir()
    with pytest.raises(ValueError, match=words):
        find_pictures(tmp_path, {})
