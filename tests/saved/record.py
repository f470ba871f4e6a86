"""Saves what users save, with a release: `python -m tests.saved.record ARCHIVE.zip [PART ...]`.

Run it in that release's checkout, with this folder copied there. An archive is written once, and
every later nuvec must open all of it.
"""

import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

import nuvec as mx
from nuvec.ops import polymorphic
from nuvec.utils import tree_flatten
from tests import devices
from tests.helpers import ROOT, run_python
from tests.saved import contents

sys.path.append(str(ROOT / "examples"))


def functions(folder):
    x = mx.array(contents.data(8, 32))
    # Only CUDA's graphs have the kernels for the gradients of attention and of the norms.
    with mx.stream(devices.find("software-cuda")):
        for name, function in (contents.FUNCTIONS | contents.SINCE_VERSION_2).items():
            mx.export_function(folder / f"{name}.nuvecfn", function, x)
    mx.export_function(folder / "shapeless.nuvecfn", contents.shapeless, x, shapeless=True)
    (folder / "shapeless_names.json").write_text(json.dumps(sorted(polymorphic.BY_NAME)))


def pickles(folder):
    arrays = {
        name: mx.arange(6).reshape(3, 2).T.astype(getattr(mx, name)) for name in contents.DTYPES
    }
    (folder / "arrays.pickle").write_bytes(pickle.dumps(arrays))
    model = contents.network()
    model(mx.array(contents.data(2, 6, 4)))
    model.layers[3].freeze(keys="bias")
    (folder / "module.pickle").write_bytes(pickle.dumps(model.eval()))
    np.savez(folder / "module.npz", **dict(tree_flatten(model.parameters())))
    runs = {}
    for name in contents.OPTIMIZERS:
        for dtype in (mx.float32, mx.bfloat16):
            optimizer = contents.optimizer(name)
            runs[name, dtype] = (
                optimizer,
                contents.stepped(optimizer, contents.parameters(dtype), 2),
            )
    (folder / "optimizers.pickle").write_bytes(pickle.dumps(runs))


def language_model(folder):
    import llama
    from checkpoint import Settings

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 8, **sizes}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    llama.Llama(Settings(folder / "config.json")).save_weights(folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(8)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def examples(folder):
    """Runs that stopped after 40 steps, and the losses of runs that went on to 42."""
    (folder / "text.txt").write_text(" ".join(str(i * i) for i in range(400)))
    (folder / "pairs.jsonl").write_text('{"prompt": "w1 w2", "completion": "w5 w3 w7"}')
    language_model(folder / "model")
    for name, command in commands(folder).items():
        run_python(*command, "--steps=40", "--output", folder / name)
        with tempfile.TemporaryDirectory() as scratch:
            printed = run_python(*command, "--steps=42", "--output", scratch).stdout
        (folder / f"{name}.txt").write_text(
            printed.splitlines()[-1].partition("loss ")[2].split()[0]
        )


def commands(folder):
    tuning = ["--model", folder / "model", "--rank=2", "--learning-rate=0.05"]
    return {
        "training": ["examples/train.py", folder / "text.txt", *contents.TRAINING],
        "adapter": ["examples/lora.py", folder / "pairs.jsonl", *tuning],
    }


PARTS = {part.__name__: part for part in (functions, pickles, examples)}

if __name__ == "__main__":
    mx.random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[2:] or PARTS:
            PARTS[name](Path(scratch))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
