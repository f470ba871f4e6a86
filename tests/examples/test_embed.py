import embed
import numpy as np
import pytest

import nuvec as mx
from tests.helpers import run_python

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [*embed.SENTENCES, "", "Ünïcödé 文字", "word " * 400]


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16], ids=str)
def test_minilm_agrees_with_transformers(reference, published, device, dtype):
    torch, transformers = reference
    folder = published(MINILM)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)(
            **inputs
        ).last_hidden_state
    expected = torch.nn.functional.normalize(
        (states * inputs["attention_mask"][..., None]).sum(1)
    ).numpy()
    assert (np.array(embed.embed(folder, SENTENCES, dtype)) * expected).sum(1).min() >= 0.999


def test_the_command_pairs_sentences_that_mean_the_same(published, device, tmp_path):
    (tmp_path / "lines.txt").write_text(" \r\n\r\n".join(embed.SENTENCES), encoding="utf-16")
    options = [
        "--device",
        device.type.name,
        "--file",
        tmp_path / "lines.txt",
        "--output",
        tmp_path / "vectors.npy",
    ]
    done = run_python("examples/embed.py", "--model", published(MINILM), *options)
    assert [line.split("\t")[2] for line in done.stdout.splitlines()] == [
        embed.SENTENCES[i] for i in (1, 0, 3, 2)
    ]
    assert np.load(tmp_path / "vectors.npy").shape == (4, 384)
