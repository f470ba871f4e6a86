"""Name what pictures show, with a ResNet."""

from pathlib import Path
from typing import Any

import checkpoint
import numpy as np
import resnet
from checkpoint import Settings
from PIL import Image, ImageOps

import nuvec as mx


def read_image(path: Path, recipe: dict[str, Any]) -> np.ndarray:
    """The middle of the picture, scaled and normalized as the model was trained."""
    side = recipe.get("input_size", [224])[-1]
    try:
        with Image.open(path) as opened:
            upright = ImageOps.exif_transpose(opened)
            if upright.mode.startswith("I;16"):
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            image = upright.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}") from None
    shorter = int(side / recipe.get("crop_pct", 1))
    width, height = (n * shorter // min(image.size) for n in image.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.asarray(image.crop((left, top, left + side, top + side))) / 255
    return np.asarray((pixels - recipe.get("mean", 0)) / recipe.get("std", 1), np.float32)


def main() -> None:
    parser = checkpoint.parser(__doc__)
    parser.add_argument("pictures", type=Path, nargs="+", help="files that Pillow reads")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a hub name or a folder")
    parser.add_argument(
        "--labels",
        default="microsoft/resnet-50",
        help="a model whose config.json names the classes, unless --model's does",
    )
    parser.add_argument("--top", type=checkpoint.positive, default=5, help="classes to print")
    options = parser.parse_args()

    with checkpoint.command(options.device):
        folder = checkpoint.locate(options.model)
        model, config = resnet.load(folder), Settings(folder / "config.json")
        recipe, labels = config.get("pretrained_cfg", {}), config.get("id2label")
        if labels is None:
            named = checkpoint.locate(options.labels, "config.json")
            labels = Settings(named / "config.json")["id2label"]
        if len(labels) != len(model.fc.weight):
            raise ValueError(
                f"--labels has {len(labels)} classes, and the model {len(model.fc.weight)}."
            )
        for path in options.pictures:
            chances = np.array(mx.softmax(model(mx.array(read_image(path, recipe))[None])[0]))
            print(path)
            for number in np.argsort(-chances)[: options.top]:
                print(f"{chances[number]:8.1%}  {number:4}  {labels.get(str(number), '')}")


if __name__ == "__main__":
    main()
