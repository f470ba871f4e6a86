"""Embed sentences with a BERT model, and print each one's nearest neighbour."""

import time
from collections.abc import Sequence
from pathlib import Path

import bert
import checkpoint
import numpy as np
from checkpoint import Settings, progress

import nuvec as mx

BATCH = 32
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on the couch.",
    "Interest rates rose again this quarter.",
    "The central bank made borrowing dearer.",
]


def embed(folder: Path, sentences: Sequence[str], dtype: mx.Dtype | None = None) -> mx.array:
    """One unit vector per sentence.

    A sentence that is too long for the model is cut, with a notice.
    """
    pooling = Settings(folder / "1_Pooling" / "config.json", required=False)
    if not pooling.get("pooling_mode_mean_tokens", True):
        raise ValueError(f"{pooling.path}: this example pools by the mean of the tokens only.")
    model, tokenizer = bert.load(folder, dtype), checkpoint.read_tokenizer(folder)
    positions = len(model.position.weight)
    limit = min(
        Settings(folder / "sentence_bert_config.json", required=False).size(
            "max_seq_length", positions
        ),
        positions,
    )
    tokenizer.enable_truncation(limit)
    tokenizer.enable_padding()
    parts, cut = [], 0
    for start in range(0, len(sentences), BATCH):
        encoded = tokenizer.encode_batch(sentences[start : start + BATCH])
        cut += sum(bool(e.overflowing) for e in encoded)
        parts.append(
            model(
                mx.array([e.ids for e in encoded]),
                mx.array([e.attention_mask for e in encoded], mx.bool_),
            )
        )
        mx.eval(parts[-1])
        progress(f"\rEmbedded {start + len(encoded)} of {len(sentences)} sentences", end="")
    progress(f"; {cut} cut to {limit} tokens" if cut else "")
    return mx.concatenate(parts)


def read_sentences(path: Path) -> list[str]:
    sentences = [line.strip() for line in checkpoint.read_text(path).splitlines() if line.strip()]
    if not sentences:
        raise ValueError(f"{path} has only blank lines.")
    return sentences


def main() -> None:
    parser = checkpoint.parser(__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="the sentences")
    parser.add_argument(
        "--file", type=Path, help="a text file with one sentence per line; blank lines are skipped"
    )
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder"
    )
    parser.add_argument("--dtype", choices=checkpoint.DTYPES, help="unless given, the checkpoint's")
    parser.add_argument(
        "--output", type=Path, help="a .npy file for the vectors, one row per sentence"
    )
    options = parser.parse_args()

    with checkpoint.command(options.device):
        sentences = read_sentences(options.file) if options.file else options.sentences
        progress(f"Loading {options.model} on the {checkpoint.device_name()}")
        folder, start = checkpoint.locate(options.model), time.perf_counter()
        vectors = embed(folder, sentences, checkpoint.DTYPES.get(options.dtype))
        progress(f"{vectors.shape[1]} dimensions, {time.perf_counter() - start:.2f} s")
        if options.output:
            np.save(options.output, np.array(vectors))
        for i, sentence in enumerate(sentences if len(sentences) > 1 else ()):
            cosines = (vectors @ vectors[i]).at[i].set(-2)
            print(f"{cosines.max():.3f}\t{sentence}\t{sentences[int(cosines.argmax())]}")


if __name__ == "__main__":
    main()
