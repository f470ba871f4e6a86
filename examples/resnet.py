"""ResNet-18 and ResNet-34, with the parameter names of their timm checkpoints."""

from pathlib import Path

from checkpoint import Settings, fill, read_weights

import nuvec as mx
from nuvec import nn
from nuvec.utils import tree_flatten

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm(outputs), nn.BatchNorm(outputs)
        if stride > 1:
            self.downsample = [
                nn.Conv2d(inputs, outputs, 1, stride, bias=False),
                nn.BatchNorm(outputs),
            ]

    def __call__(self, x: mx.array) -> mx.array:
        y = self.bn2(self.conv2(nn.relu(self.bn1(self.conv1(x)))))
        for layer in self.get("downsample", ()):
            x = layer(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    def __init__(self, depths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm(64)
        self.pool, self.fc = nn.MaxPool2d(3, 2, 1), nn.Linear(512, classes)
        for stage, depth in enumerate(depths):
            width = 64 << stage
            rest = [Block(width, width) for _ in range(depth - 1)]
            self[f"layer{stage + 1}"] = [Block(max(width // 2, 64), width), *rest]

    def __call__(self, images: mx.array) -> mx.array:
        """The logits for images of shape (batch, height, width, 3)."""
        x = self.pool(nn.relu(self.bn1(self.conv1(images))))
        for block in self.layer1 + self.layer2 + self.layer3 + self.layer4:
            x = block(x)
        return self.fc(x.mean((1, 2)))


def load(folder: Path) -> ResNet:
    config = Settings(folder / "config.json")
    config.expect("architecture", *DEPTHS)
    model = ResNet(DEPTHS[config["architecture"]], config.size("num_classes"))
    # PyTorch has a kernel's input channels before its taps, and nuvec after them.
    weights = {
        name: mx.contiguous(a.transpose(0, 2, 3, 1)) if a.ndim == 4 else a
        for name, a in read_weights(folder).items()
        if not name.endswith("num_batches_tracked")
    }
    fill(model, weights, None, folder)
    return model.eval()


def save(model: ResNet, folder: Path) -> None:
    """The weights, as `load` reads them."""
    weights = {
        name: a.transpose(0, 3, 1, 2) if a.ndim == 4 else a
        for name, a in tree_flatten(model.parameters())
    }
    mx.save_safetensors(folder / "model.safetensors", weights)
