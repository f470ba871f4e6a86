"""Stream text from a Llama-family language model. Under mpirun the processes share its layers."""

import datetime
import time
from pathlib import Path
from typing import NoReturn

import adapters
import checkpoint
import jinja2.sandbox
import llama
from checkpoint import Settings, progress
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import nuvec as mx


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _special_tokens(settings: Settings) -> dict[str, str]:
    found = {key: value for key, value in settings.items() if key.endswith("_token")}
    return {
        key: value.get("content", "") if isinstance(value, dict) else value
        for key, value in found.items()
    }


def encode_prompt(folder: Path, tokenizer: Tokenizer, prompt: str) -> list[int]:
    """The prompt as a user's turn in the model's chat template, or as it is if there is none."""
    settings, file = (
        Settings(folder / "tokenizer_config.json", required=False),
        folder / "chat_template.jinja",
    )
    template = checkpoint.read_text(file) if file.exists() else settings.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if template:
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            prompt = environment.from_string(template).render(
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=datetime.datetime.now().strftime,
                **_special_tokens(settings),
            )
        except jinja2.TemplateError as error:
            raise ValueError(f"The chat template in {folder} fails: {error}") from None
    return list(tokenizer.encode(prompt, add_special_tokens=not template).ids)


def stop_tokens(folder: Path, tokenizer: Tokenizer) -> set[int]:
    ending = _special_tokens(Settings(folder / "tokenizer_config.json", required=False)).get(
        "eos_token"
    )
    stops = [tokenizer.token_to_id(ending)] if ending else []
    for name in ("config.json", "generation_config.json"):
        given = Settings(folder / name, required=False).get("eos_token_id", [])
        stops += given if isinstance(given, list) else [given]
    return {token for token in stops if token is not None}


def main() -> None:
    parser = checkpoint.parser(__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--prompt", default="Why is the sky blue?", help="what to ask")
    parser.add_argument(
        "--max-tokens", type=checkpoint.positive, default=200, help="the most to generate"
    )
    parser.add_argument(
        "--temp", type=float, default=0.0, help="the temperature; 0 takes the likeliest token"
    )
    parser.add_argument("--dtype", choices=checkpoint.DTYPES, help="unless given, the checkpoint's")
    parser.add_argument("--bits", type=int, choices=range(2, 9), help="quantizes the weights")
    parser.add_argument("--adapter", type=Path, help="a folder that lora.py has written")
    parser.add_argument("--seed", type=int, help="makes sampling repeat")
    options = parser.parse_args()
    if not options.temp >= 0:
        parser.error(f"--temp {options.temp} is not zero or positive")

    with checkpoint.command(options.device):
        progress(f"Loading {options.model} on the {checkpoint.device_name()}")
        folder = checkpoint.locate(options.model)
        tokenizer = checkpoint.read_tokenizer(folder)
        prompt, stops = (
            encode_prompt(folder, tokenizer, options.prompt),
            stop_tokens(folder, tokenizer),
        )
        model = llama.load(folder, checkpoint.DTYPES.get(options.dtype), options.bits)
        group, seed = mx.distributed.init(), options.seed
        if options.adapter:
            if group.size() > 1:
                raise ValueError("--adapter cannot be shared between processes.")
            adapters.load(model, options.adapter)
        if group.size() > 1:
            llama.shard(model, group)
            # Every process must draw the same tokens.
            drawn = mx.distributed.all_max(mx.random.randint(0, 2**31 - 1))
            seed = int(drawn) if seed is None else seed
        if seed is not None:
            mx.random.seed(seed % 2**64)

        text, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
        for token in llama.sample(model, prompt, options.max_tokens, options.temp):
            times.append(time.perf_counter())
            if token in stops:
                break
            if checkpoint.is_first_rank():
                print(text.step(tokenizer, token) or "", end="", flush=True)
        if checkpoint.is_first_rank():
            print()
        rate = (
            f", {(len(times) - 2) / (times[-1] - times[1]):.1f} tokens/s" if len(times) > 2 else ""
        )
        progress(
            f"Prompt: {len(prompt)} tokens in {times[1] - times[0]:.2f} s. Generated: "
            f"{len(times) - 1} tokens{rate}. "
            f"Peak memory: {mx.get_peak_memory() / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
