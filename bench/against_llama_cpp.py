"""Decoding on the CPU: `examples/generate.py` against llama.cpp, on SmolLM2-135M-Instruct.

    python bench/against_llama_cpp.py LLAMA_BENCH BF16.gguf Q4_0.gguf

Build `llama-bench` for this machine, and make the files with llama.cpp's own converter. The two
take turns on the same number of threads. Ours includes sampling and text, and llama.cpp's does not.
"""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

from nuvec.base import config

TOKENS, ROUNDS = "128", 5
GENERATE = Path(__file__).parents[1] / "examples/generate.py"
PROMPT = "Write a long story about a lighthouse."


def ours(*options: str) -> float:
    given = ["--device=cpu", "--prompt", PROMPT, "--max-tokens", TOKENS, *options]
    done = subprocess.run(
        [sys.executable, GENERATE, *given], capture_output=True, text=True, check=True
    )
    return float(re.findall(rf"{TOKENS} tokens, ([\d.]+) tokens/s", done.stderr)[0])


def theirs(program: str, model: str) -> float:
    given = ["-p", "0", "-n", TOKENS, "-r", "1", "-t", str(config.thread_count()), "-o", "json"]
    done = subprocess.run([program, "-m", model, *given], capture_output=True, check=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])


def main() -> int:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    program, plain, packed = sys.argv[1:]
    missed = False
    for name, model, options, target in (
        ("bfloat16", plain, [], 1.2),
        ("4 bits", packed, ["--bits=4"], 1.0),
    ):
        rounds = [(ours(*options), theirs(program, model)) for _ in range(ROUNDS)]
        own, other = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: {own:.1f} tokens/s against {other:.1f}, ratio {own / other:.2f} ({target})")
        missed |= own < target * other
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
