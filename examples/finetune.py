"""Fine-tune a pretrained ResNet on a folder with one subfolder of pictures for each class.

`classify.py --model` uses the result.
"""

import argparse
import json
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import checkpoint
import numpy as np
import resnet
import resume
from checkpoint import Settings, progress
from classify import read_image

import nuvec as mx
from nuvec import nn, optimizers

Example = tuple[Path, int]  # a picture and the number of its class


def _visible(paths: Iterator[Path], root: Path) -> list[Path]:
    return sorted(p for p in paths if not any(n.startswith(".") for n in p.relative_to(root).parts))


def find_pictures(root: Path, recipe: dict[str, Any]) -> dict[str, list[Path]]:
    """By class, those that can be read. The others are named."""

    def is_readable(path: Path) -> bool:
        try:
            read_image(path, recipe)
        except ValueError as error:
            progress(f"{error}. It is skipped.")
            return False
        return True

    found = {}
    with ThreadPoolExecutor() as pool:
        for folder in filter(Path.is_dir, _visible(root.iterdir(), root)):
            files = list(filter(Path.is_file, _visible(folder.rglob("*"), root)))
            pairs = zip(files, pool.map(is_readable, files), strict=True)
            found[folder.name] = [path for path, readable in pairs if readable]
            progress(f"{len(found[folder.name]):7} pictures of {folder.name}")
            if len(found[folder.name]) < 2:
                raise ValueError(f"{folder} needs two pictures: one to learn, one to validate.")
    if len(found) < 2:
        raise ValueError(f"{root} needs a subfolder for each of at least two classes.")
    return found


def split(pictures: dict[str, list[Path]], share: float, seed: int) -> list[list[Example]]:
    """The examples to learn and those to validate with. Both have some of each class."""
    learnt: list[Example] = []
    held: list[Example] = []
    random = np.random.default_rng(seed)
    for number, paths in enumerate(pictures.values()):
        examples = [(paths[i], number) for i in random.permutation(len(paths))]
        count = min(max(1, round(share * len(paths))), len(paths) - 1)
        learnt, held = learnt + examples[count:], held + examples[:count]
    return [learnt, held]


def read_batch(examples: list[Example], recipe: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    with ThreadPoolExecutor() as pool:
        images = list(pool.map(lambda example: read_image(example[0], recipe), examples))
    return np.stack(images), np.array([number for _, number in examples], np.int32)


def accuracy(
    model: nn.Module, examples: list[Example], recipe: dict[str, Any], batch: int
) -> float:
    right = 0
    for first in range(0, len(examples), batch):
        images, labels = map(mx.array, read_batch(examples[first : first + batch], recipe))
        right += int((model(images).argmax(-1) == labels).sum())
    return right / len(examples)


def _options() -> argparse.Namespace:
    parser = checkpoint.parser(__doc__)
    parser.add_argument("pictures", type=Path, help="a folder with a subfolder for each class")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a hub name or a folder")
    parser.add_argument("--batch", type=checkpoint.positive, default=16, help="pictures to a step")
    parser.add_argument("--learning-rate", type=float, default=1e-4, help="for AdamW")
    parser.add_argument("--validation", type=float, default=0.2, help="the share that is held out")
    parser.add_argument("--seed", type=int, default=0, help="for the split and the batches")
    resume.add_options(parser, steps=100, report=20)
    parser.set_defaults(output=Path("classifier"), save_every=50)
    options = resume.parse(parser)
    if not 0 < options.validation < 1:
        parser.error("--validation must lie between 0 and 1")
    return options


def tune(options: argparse.Namespace) -> None:
    progress(f"Loading {options.model} on the {checkpoint.device_name()}")
    folder, seed = checkpoint.locate(options.model), options.seed % 2**64
    if options.output.resolve() == folder.resolve():
        raise ValueError(f"--output would overwrite the model in {folder}.")
    config = Settings(folder / "config.json")
    recipe = config.get("pretrained_cfg", {})
    pictures = find_pictures(options.pictures, recipe)
    learnt, held = split(pictures, options.validation, seed)
    # It stays in evaluation mode: small batches would spoil the statistics of its batch norms.
    model = resnet.load(folder)
    mx.random.seed(seed)
    model.fc = nn.Linear(model.fc.weight.shape[1], len(pictures))
    optimizer = optimizers.AdamW(options.learning_rate, bias_correction=True)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    def loss_of(images: mx.array, labels: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(images), labels, reduction="mean")

    def step(images: mx.array, labels: mx.array) -> mx.array:
        loss, gradients = nn.value_and_grad(model, loss_of)(images, labels)
        optimizer.update(model, gradients)
        return loss

    names = [str(path.relative_to(options.pictures)) for path, _ in learnt]
    same = {name: getattr(options, name) for name in ("batch", "learning_rate", "seed")}
    run = resume.Run(options, lambda: state, same | {"data": zlib.crc32(ascii(names).encode())})
    compiled, start = mx.compile(step, inputs=state, outputs=state), time.monotonic()
    for number in run.steps():
        random = np.random.default_rng([seed, number])
        chosen = random.integers(0, len(learnt), options.batch)
        images, labels = read_batch([learnt[i] for i in chosen], recipe)
        mirrored = random.random(options.batch) < 0.5
        images[mirrored] = images[mirrored, :, ::-1]
        loss = compiled(mx.array(images), mx.array(labels))
        mx.async_eval(loss, state)
        if run.reports(number):
            right = accuracy(model, held, recipe, options.batch)
            print(
                f"step {number}/{options.steps}  loss {float(loss):.6f}  validation accuracy "
                f"{right:.1%} of {len(held)}  {time.monotonic() - start:.0f} s",
                flush=True,
            )
    resnet.save(model, options.output)
    config |= {"num_classes": len(pictures), "id2label": dict(enumerate(pictures))}
    (options.output / "config.json").write_text(json.dumps(config, indent=1))
    progress(f"Saved the model in {options.output}")


if __name__ == "__main__":
    given = _options()
    with checkpoint.command(given.device):
        tune(given)
