"""The same mlx-lm work on MLX and on nuvec, on the CPU. Both libraries must be installed.

python bench/against_mlx.py
"""

import gc
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, DECODED, TUNED = 64, 16, 32
# MLX's figure over ours. Memory may be 1.2 times MLX's.
TARGETS = {"decode": 7, "prompt": 15, "lora": 15, "load": 1, "load-mmap": 1.5, "memory": 1 / 1.2}


def figures() -> dict[str, float]:
    """Seconds, and the peak resident size, on whichever library `mlx` is."""
    import mlx.core as mx
    import mlx_lm
    from mlx import nn, optimizers
    from mlx_lm.tuner.trainer import default_loss
    from mlx_lm.tuner.utils import linear_to_lora_layers

    def seconds(work: Callable[[], object], count: int) -> float:
        times = []
        for _ in range(count):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    mx.set_default_device(mx.cpu)
    model, tokenizer = mlx_lm.load(MODEL)
    mlx_lm.generate(model, tokenizer, list(range(100, 112)), max_tokens=1)
    *_, last = mlx_lm.stream_generate(
        model, tokenizer, list(range(100, 100 + PROMPT)), max_tokens=DECODED
    )
    found = {"decode": 1 / last.generation_tps, "prompt": PROMPT / last.prompt_tps}
    found["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    model.freeze()
    linear_to_lora_layers(model, 4, {"rank": 8, "scale": 20.0, "dropout": 0.0})
    optimizer, batch = optimizers.Adam(1e-5), (mx.arange(TUNED + 1)[None], mx.array([[0, TUNED]]))

    def tune() -> None:
        optimizer.update(model, nn.value_and_grad(model, default_loss)(model, *batch)[1])
        mx.eval(model.parameters(), optimizer.state)

    found["lora"] = seconds(tune, 3)

    return found


def loading(name: str) -> float:
    """The seconds of a process's first load: of the model, or only of its file."""
    import mlx.core as mx
    from huggingface_hub import snapshot_download
    from mlx_lm.utils import load_model

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model*.safetensors"]))
    gc.collect()  # the collection that the imports have earned would fall into the time by chance
    mapped, start = {"mmap": True} if mx.__name__ == "nuvec" else {}, time.perf_counter()
    if name == "load":
        load_model(folder)
    else:
        arrays = mx.load(str(folder / "model.safetensors"), **mapped).values()
        # Every page is read, so that a mapping pays for its faults.
        mx.eval([a.reshape(-1)[::2048] + 1 for a in arrays])
    return time.perf_counter() - start


def on_both(task: str) -> list[Any]:
    commands = (
        [sys.executable, *prefix, __file__, task] for prefix in ([], ["-m", "nuvec.as_mlx"])
    )
    return [json.loads(subprocess.check_output(command)) for command in commands]


def main() -> int:
    theirs, ours = on_both("figures")
    for name in ("load", "load-mmap"):
        rounds = [on_both(name) for _ in range(3)]
        theirs[name], ours[name] = map(statistics.median, zip(*rounds, strict=True))
    print(f"{'':10}{'MLX':>12}{'nuvec':>12}{'ratio':>8}{'target':>8}")
    for name, target in TARGETS.items():
        ratio = theirs[name] / ours[name]
        print(f"{name:10}{theirs[name]:12.4g}{ours[name]:12.4g}{ratio:8.2f}{target:8.2f}")
    return int(any(theirs[name] < target * ours[name] for name, target in TARGETS.items()))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    print(json.dumps(figures() if sys.argv[1] == "figures" else loading(sys.argv[1])))
