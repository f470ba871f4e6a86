"""What the examples share: the command line, and checkpoints in the Hugging Face layout."""

import argparse
import contextlib
import io
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

import nuvec as mx
from nuvec import nn

DTYPES = {"float32": mx.float32, "float16": mx.float16, "bfloat16": mx.bfloat16}


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    made.add_argument(
        "--device", choices=["cpu", "gpu"], help="unless given, the GPU if there is one"
    )
    return made


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


@contextlib.contextmanager
def command(device: str | None) -> Iterator[None]:
    """Run on that device, and end with one line where the input is at fault."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack some of the characters
    try:
        with mx.stream(getattr(mx, device) if device else None):
            yield
    except BrokenPipeError:
        os._exit(141)  # the reader has had enough, and nothing more can be flushed
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def progress(text: str, end: str = "\n") -> None:
    if is_first_rank():
        print(text, end=end, file=sys.stderr, flush=True)


def is_first_rank() -> bool:
    """Under `mpirun`, whether this is the process that prints and saves."""
    return mx.distributed.init().rank() == 0


def device_name() -> str:
    return f"{mx.default_device().type.name} ({mx.device_info()['device_name']})"


def locate(model: str, only: str | None = None) -> Path:
    """The folder `model`, or a download of the hub's model with that name, or of one file."""
    if Path(model).is_dir():
        return Path(model)
    if Path(model).exists() or model.startswith((".", "/", "~")):
        raise FileNotFoundError(f"{model} is not a folder.")
    from huggingface_hub import snapshot_download

    wanted = [
        "config.json",
        "*_config.json",
        "1_Pooling/*",
        "tokenizer.json",
        "*.jinja",
        "model*.safetensors",
        "model.safetensors.index.json",
    ]
    try:
        return Path(snapshot_download(model, allow_patterns=only or wanted))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise FileNotFoundError(
            f"{model} is not a folder, and the hub did not give it: {reason}"
        ) from error


class Settings(dict[str, Any]):
    """A JSON object from a file. A key that is missing raises an error that names the file."""

    def __init__(self, path: Path, required: bool = True) -> None:
        self.path = path
        if not required and not path.exists():
            return
        text = read_text(path)
        try:
            content = json.loads(text)
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise ValueError(f"{path} does not hold a JSON object.")
        self.update({key: value for key, value in content.items() if value is not None})

    def __missing__(self, key: str) -> Any:
        raise ValueError(f'{self.path} has no "{key}".')

    def size(self, key: str, default: int | None = None) -> int:
        value = self[key] if default is None else self.get(key, default)
        if type(value) is not int or value <= 0:
            raise ValueError(f'{self.path}: "{key}" is {value!r}, not a positive integer.')
        return value

    def expect(self, key: str, *allowed: str) -> None:
        """The setting must be absent, or one of those."""
        if self.get(key, allowed[0]) not in allowed:
            raise ValueError(
                f'{self.path}: "{key}" is {self[key]!r}; this example takes {" or ".join(allowed)}.'
            )


def read_text(path: Path) -> str:
    """A file in UTF-8, or in the UTF-16 that a byte order mark announces."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    if not text:
        raise ValueError(f"{path} is empty.")
    return text


def read_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    text = read_text(path)
    try:
        return Tokenizer.from_str(text)
    except Exception as error:
        raise ValueError(f"{path} is not a tokenizer: {error}") from None


def read_weights(folder: Path) -> dict[str, mx.array]:
    """The arrays of model.safetensors, or of the shards that its index lists.

    They are read lazily.
    """
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return dict(mx.load(folder / "model.safetensors"))
    places = Settings(index)["weight_map"]
    if not isinstance(places, dict) or not all(isinstance(file, str) for file in places.values()):
        raise ValueError(f'{index}: "weight_map" does not map names to files.')
    shards = {file: mx.load(folder / file) for file in set(places.values())}
    for name, file in places.items():
        if name not in shards[file]:
            raise ValueError(f"{folder / file} lacks {name}, which {index.name} puts there.")
    return {name: shards[file][name] for name, file in places.items()}


def fill(
    model: nn.Module,
    weights: dict[str, mx.array],
    dtype: mx.Dtype | None,
    folder: Path,
    evaluate: bool = True,
) -> None:
    """Move the weights into the model, and with `evaluate` read them now."""
    try:
        model.load_weights(weights)
    except ValueError as error:
        raise ValueError(f"The weights in {folder} do not match its config.json. {error}") from None
    weights.clear()
    if dtype is not None:
        model.set_dtype(dtype)
    if evaluate:
        mx.eval(model.parameters())
