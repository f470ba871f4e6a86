"""Fine-tune a Llama-family model with low-rank adapters.

`generate.py --adapter` uses the result.
"""

import argparse
import json
import zlib
from pathlib import Path

import adapters
import checkpoint
import llama
import numpy as np
import resume
from checkpoint import progress
from generate import encode_prompt, stop_tokens

import nuvec as mx
from nuvec import nn, optimizers

# An example is its tokens, and how many of them are the prompt, which is not learnt.
Example = tuple[list[int], int]


def read_examples(path: Path, folder: Path, longest: int) -> list[Example]:
    tokenizer, examples = checkpoint.read_tokenizer(folder), []
    ending = sorted(stop_tokens(folder, tokenizer))[-1:]
    for number, line in enumerate(checkpoint.read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            prompt, completion = entry["prompt"] + "", entry["completion"] + ""
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f'{path}:{number} is not a JSON object with the texts "prompt" and "completion".'
            ) from None
        asked = encode_prompt(folder, tokenizer, prompt)
        tokens = asked + tokenizer.encode(completion, add_special_tokens=False).ids + ending
        if not 0 < len(asked) < len(tokens) <= longest:
            raise ValueError(
                f"{path}:{number} has {len(asked)} tokens of prompt and {len(tokens)} in all. It "
                f"needs both parts, within --max-tokens {longest}."
            )
        examples.append((tokens, len(asked)))
    if not examples:
        raise ValueError(f"{path} has no examples.")
    return examples


def padded(examples: list[Example]) -> tuple[mx.array, mx.array]:
    """The tokens, and which of them count. Few lengths occur, so that plans are reused."""
    length = -(-max(len(tokens) for tokens, _ in examples) // 16) * 16 + 1
    table, counted = np.zeros((len(examples), length), np.int32), np.zeros((len(examples), length))
    for row, (tokens, asked) in enumerate(examples):
        table[row, : len(tokens)], counted[row, asked : len(tokens)] = tokens, 1
    return mx.array(table), mx.array(counted[:, 1:], mx.float32)


def _options() -> argparse.Namespace:
    parser = checkpoint.parser(__doc__)
    parser.add_argument("data", type=Path, help='lines of {"prompt": ..., "completion": ...}')
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument(
        "--bits", type=int, choices=range(2, 9), help="quantizes the frozen weights"
    )
    parser.add_argument("--rank", type=checkpoint.positive, default=8, help="of each adapter")
    parser.add_argument("--batch", type=checkpoint.positive, default=2, help="examples to a step")
    parser.add_argument(
        "--max-tokens", type=checkpoint.positive, default=2048, help="of an example"
    )
    parser.add_argument("--learning-rate", type=float, default=1e-3, help="for Adam")
    parser.add_argument("--seed", type=int, default=0, help="for the adapters and the batches")
    resume.add_options(parser, steps=100, report=10)
    parser.set_defaults(output=Path("adapter"), save_every=50)
    return resume.parse(parser)


def tune(options: argparse.Namespace) -> None:
    progress(f"Loading {options.model} on the {checkpoint.device_name()}")
    folder, seed = checkpoint.locate(options.model), options.seed % 2**64
    examples = read_examples(options.data, folder, options.max_tokens)
    model = llama.load(folder, bits=options.bits)
    mx.random.seed(seed)
    adapters.attach(model, options.rank)
    optimizer = optimizers.Adam(options.learning_rate, bias_correction=True)
    optimizer.init(model.trainable_parameters())

    def loss_of(tokens: mx.array, counted: mx.array) -> mx.array:
        losses = mx.fast.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])
        return (losses * counted).sum() / counted.sum()

    def state() -> dict[str, object]:
        return {"adapters": model.trainable_parameters(), "optimizer": optimizer.state}

    same = {name: getattr(options, name) for name in ("batch", "bits", "learning_rate", "seed")}
    run = resume.Run(options, state, same | {"data": zlib.crc32(repr(examples).encode())})
    for number in run.steps():
        chosen = np.random.default_rng([seed, number]).integers(0, len(examples), options.batch)
        loss, gradients = nn.value_and_grad(model, loss_of)(*padded([examples[i] for i in chosen]))
        optimizer.update(model, gradients)
        mx.async_eval(loss, state())
        if run.reports(number):
            print(f"step {number}/{options.steps}  loss {float(loss):.6f}", flush=True)
    adapters.save(model, options.output)


if __name__ == "__main__":
    given = _options()
    with checkpoint.command(given.device):
        tune(given)
