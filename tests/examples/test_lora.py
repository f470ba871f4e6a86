import json

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.outside
QUESTION = "What is the capital of France?"


def test_an_adapter_is_learnt_over_four_bits_and_resumes_exactly(tmp_path, published):
    model = ("--model", published("HuggingFaceTB/SmolLM2-135M-Instruct"), "--bits=4")
    line = json.dumps({"prompt": QUESTION, "completion": "It is Quuxville."})
    (tmp_path / "data.jsonl").write_bytes(f"{line}\r\n\r\n".encode("utf-8-sig"))
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    for steps, folder, *more in ((12, whole), (5, parts), (12, parts, "--resume")):
        options = (f"--steps={steps}", "--batch=1", "--output", folder, *more)
        run_python("examples/lora.py", tmp_path / "data.jsonl", *model, *options)
    assert len({(folder / "adapter.safetensors").read_bytes() for folder in (whole, parts)}) == 1
    asked = ("--prompt", QUESTION, "--adapter", parts, "--max-tokens=12")
    assert run_python("examples/generate.py", *model, *asked).stdout == "It is Quuxville.\n"


def test_a_line_that_is_no_example_is_named(tmp_path, published):
    (tmp_path / "data.jsonl").write_text('\n{"prompt": 3, "completion": ""}\n')
    model = published("HuggingFaceTB/SmolLM2-135M-Instruct")
    done = run_python("examples/lora.py", tmp_path / "data.jsonl", "--model", model, check=False)
    assert done.returncode == 1 and "data.jsonl:2 is not a JSON object" in done.stderr
