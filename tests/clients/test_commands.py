"""mlx-lm's commands and functions on published models."""

import concurrent.futures
import http.client
import importlib
import json
import re
import socket
import subprocess
import sys
import time

import pytest

from tests.helpers import ROOT, run_python

pytestmark = [pytest.mark.outside, pytest.mark.usefixtures("mlx_lm")]
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


def command(*arguments):
    return run_python("-m", "nuvec.as_mlx", "mlx_lm", *arguments).stdout


@pytest.fixture(scope="module")
def greedy(mlx_lm):
    return importlib.import_module("tests.clients.greedy")


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted") / "model"
    assert "4.50" in command("convert", "--hf-path", CHAT, "--mlx-path", folder, "-q")
    return folder


@pytest.mark.parametrize("name", ["SmolLM2", "GPT-2"])
def test_each_way_to_decode_gives_the_greedy_tokens_of_mlx(name, greedy, recorded, mlx_lm):
    from mlx_lm.models.cache import make_prompt_cache

    loaded, expected = greedy.load(name), recorded[name].tolist()
    model, tokenizer = loaded
    prompt = tokenizer.encode(greedy.PROMPT)
    assert greedy.tokens(name, loaded) == expected
    assert greedy.tokens(name, loaded, draft_model=mlx_lm.load(greedy.MODELS[name])[0]) == expected
    assert greedy.tokens(name, loaded, kv_bits=8, quantized_kv_start=0)[:4] == expected[:4]

    rotating = make_prompt_cache(model, max_kv_size=12)
    got = greedy.tokens(name, loaded, prompt_cache=rotating)
    assert got[:8] == expected[:8]

    prompts = [prompt, tokenizer.encode("A longer prompt, so that the first one is padded:")]
    texts = mlx_lm.batch_generate(model, tokenizer, prompts, max_tokens=8).texts
    assert texts[0] == tokenizer.decode(expected[:8])


@pytest.mark.parametrize("model", [CHAT, "openai-community/gpt2"])
def test_sampling_repeats_with_its_seed(model, mlx_lm):
    import mlx.core as mx
    from mlx_lm.sample_utils import make_logits_processors, make_sampler

    loaded = mlx_lm.load(model)

    def text(seed):
        mx.random.seed(seed)
        return mlx_lm.generate(
            *loaded,
            "Once upon a time",
            max_tokens=12,
            sampler=make_sampler(0.9, top_p=0.95, min_p=0.01, top_k=50),
            logits_processors=make_logits_processors(repetition_penalty=1.1),
        )

    assert text(0) == text(0) != text(1)


def test_a_saved_prompt_cache_carries_its_context(tmp_path, quantized):
    cache = tmp_path / "cache.safetensors"
    story = "The cat is called Marmalade. She is three years old."
    command("cache_prompt", "--model", CHAT, "--prompt", story, "--prompt-cache-file", cache)
    asked = ("--prompt", " What is the name of the cat?", "-m", 24)
    assert "Marmalade" in command("generate", "--prompt-cache-file", cache, *asked)


def test_a_quantized_model_answers_and_learns_an_adapter_that_fuses(tmp_path, quantized):
    asked = ("--prompt", QUESTION, "-m", 16)
    assert "Paris" in command("generate", "--model", quantized, *asked)

    turns = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": "It is Quuxville."},
    ]
    for part in ("train", "valid"):
        (tmp_path / f"{part}.jsonl").write_text(json.dumps({"messages": turns}) + "\n")
    given = ("--model", quantized, "--adapter-path", tmp_path / "adapter")
    options = "--iters 12 --batch-size 1 --num-layers 8 --learning-rate 3e-4 --mask-prompt"
    log = command("lora", "--train", "--data", tmp_path, *given, *options.split())
    assert re.search(r"(?i)val", log)
    command("fuse", *given, "--save-path", tmp_path / "fused", "--dequantize")
    assert "Quuxville" in command("generate", "--model", tmp_path / "fused", *asked)


@pytest.fixture
def server(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = f"-m nuvec.as_mlx mlx_lm server --model {CHAT} --host 127.0.0.1 --port {port}"
    with open(tmp_path / "log", "w") as log:
        process = subprocess.Popen([sys.executable, *options.split()], cwd=ROOT, stderr=log)

    def ask(question, **options):
        body = {"messages": [{"role": "user", "content": question}], "max_tokens": 16, **options}
        for _ in range(600):
            assert process.poll() is None, (tmp_path / "log").read_text()
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
            try:
                connection.request("POST", "/v1/chat/completions", json.dumps(body))
                return connection.getresponse().read().decode()
            except ConnectionRefusedError:
                time.sleep(0.1)
            finally:
                connection.close()
        raise TimeoutError("The server did not start.")

    yield ask
    process.kill()
    process.wait()


def test_the_server_answers_concurrent_and_streamed_requests(server):
    def whole(country):
        reply = json.loads(server(f"What is the capital of {country}?", temperature=0))
        return reply["choices"][0]["message"]["content"]

    def streamed(country):
        lines = server(f"What is the capital of {country}?", temperature=0, stream=True)
        events = [json.loads(event) for event in re.findall(r"^data: (\{.*)", lines, re.MULTILINE)]
        assert len(events) > 3
        return "".join(event["choices"][0]["delta"].get("content") or "" for event in events)

    cases = [(whole, "France", "Paris"), (streamed, "Italy", "Rome"), (whole, "Japan", "Tokyo")]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answers = [(pool.submit(ask, country), city) for ask, country, city in cases]
    for answer, city in answers:
        assert city in answer.result()
