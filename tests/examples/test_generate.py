import json
import shutil

import generate
import llama
import numpy as np
import pytest
from checkpoint import read_tokenizer
from tokenizers import Tokenizer, models, pre_tokenizers

import nuvec as mx
from tests.helpers import run_python

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}


def write_model(reference, folder, shard_size, **sizes):
    """A checkpoint with random weights, and a tokenizer whose words are w0, w1, …"""
    torch, transformers = reference
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        **sizes, max_position_embeddings=131072, bos_token_id=None, eos_token_id=None
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder, max_shard_size=shard_size)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(config.vocab_size)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def tiny(reference, tmp_path_factory):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
    }
    rope = LLAMA3_ROPE | {"original_max_position_embeddings": 256}
    return write_model(
        reference,
        tmp_path_factory.mktemp("tiny"),
        "30KB",
        **sizes,
        vocab_size=99,
        initializer_range=0.3,
        rope_parameters=rope,
    )


def compare(reference, folder, prompt, count=32):
    torch, transformers = reference
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ours = llama.load(folder, mx.float32)
    tokens = prompt + list(llama.sample(ours, prompt, count))
    with torch.no_grad():
        expected = theirs(torch.tensor([tokens[:-1]])).logits.numpy()
    # If each token is the likeliest after those before it, greedy decoding gives the same ones.
    assert tokens[len(prompt) :] == expected[0, len(prompt) - 1 :].argmax(-1).tolist()
    logits = ours(mx.array([tokens[:-1]]))
    np.testing.assert_allclose(np.array(logits), expected, atol=1e-3, rtol=0)


@pytest.mark.many_kernels
def test_a_sharded_model_agrees_with_transformers(reference, tiny, device):
    assert len(list(tiny.glob("*.safetensors"))) > 1
    compare(reference, tiny, list(range(3, 15)), 8)


def test_decoding_goes_on_past_its_first_trace(reference, tiny):
    with mx.stream(mx.cpu):
        compare(reference, tiny, [n % 7 for n in range(250)], 12)


def test_smollm2_agrees_with_transformers(reference, published, device):
    folder = published(SMOL)
    prompt = generate.encode_prompt(folder, read_tokenizer(folder), "Why is the sky blue?")
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    theirs = reference[1].AutoTokenizer.from_pretrained(folder)
    assert prompt == theirs.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    compare(reference, folder, prompt)


@pytest.mark.slow
def test_the_shape_of_llama_3_2_1b_agrees_with_transformers(reference, tmp_path, gpu):
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_hidden_layers": 16,
    }
    rope = LLAMA3_ROPE | {"original_max_position_embeddings": 8192}
    write_model(
        reference,
        tmp_path,
        "2GB",
        **sizes,
        vocab_size=128256,
        tie_word_embeddings=True,
        rope_parameters=rope,
    )
    compare(reference, tmp_path, list(range(1000, 1024)))
    done = run_python(
        "examples/generate.py",
        "--model",
        tmp_path,
        "--device=gpu",
        "--dtype=bfloat16",
        "--max-tokens=500",
        "--temp=1",
    )
    print(done.stderr)
    assert len(done.stdout.split()) == 500


def run(folder, *options):
    return run_python(
        "examples/generate.py",
        "--model",
        folder,
        "--prompt",
        "w3 w4",
        "--max-tokens=6",
        *options,
        check=False,
    )


def test_the_command_streams_and_reports_its_speed(tiny):
    first, second = (run(tiny, "--temp=0.8", "--seed=1", "--dtype=bfloat16") for _ in range(2))
    assert len(first.stdout.split()) == 6
    assert first.stdout == second.stdout
    assert "tokens/s" in first.stderr


def _truncate(folder):
    shard = min(folder.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-5])


def _configure(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.mark.parametrize(
    "damage, words",
    [
        (_truncate, ["model-00001", "truncated"]),
        (lambda folder: max(folder.glob("*.safetensors")).unlink(), ["model-0000", "No such file"]),
        (
            lambda folder: (folder / "config.json").write_text("{"),
            ["config.json", "not valid JSON"],
        ),
        (lambda folder: (folder / "tokenizer.json").unlink(), ["tokenizer.json", "No such file"]),
        (_configure(intermediate_size=50), ["config.json", "Expected shape"]),
        (_configure(hidden_size=None), ["config.json", "hidden_size"]),
        (_configure(model_type="gpt2"), ["config.json", "gpt2"]),
    ],
)
def test_a_bad_checkpoint_gives_one_line_with_the_file_and_the_cause(tiny, tmp_path, damage, words):
    damage(shutil.copytree(tiny, tmp_path / "model"))
    done = run(tmp_path / "model", "--device=cpu")
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 1
    assert last.startswith("error: ") and all(word in last for word in words)
