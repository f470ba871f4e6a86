import io
import sys

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import assert_close, assert_same_bits, laid_out, values

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.usefixtures("on_the_cpu")
DATA = np.random.default_rng(0).standard_normal((3, 64)).astype(np.float32)


@pytest.fixture
def theirs(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "test")
    writer.add_custom_alignment(64)
    for kind in ("Q4_0", "Q4_1", "Q8_0", "Q5_1", "BF16", "F16"):
        kind = gguf.GGMLQuantizationType[kind]
        writer.add_tensor(f"{kind.name}.weight", gguf.quantize(DATA, kind), raw_dtype=kind)
    writer.add_tensor("numbers", np.arange(6).reshape(2, 3))
    writer.add_float64("rate", 0.1)
    writer.add_bool("on", True)
    writer.add_array("words", ["é", ""])
    writer.add_array("nested", [[1, 2], [3]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "a.gguf"


def test_reads_what_the_reference_library_writes(theirs):
    arrays, metadata = mx.load(theirs, return_metadata=True)
    assert arrays["numbers"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (metadata["rate"].item(), metadata["on"].item(), metadata["words"]) == (
        0.1,
        True,
        ["é", ""],
    )
    assert [a.tolist() for a in metadata["nested"]] == [[1, 2], [3]]
    for name in ("Q4_0", "Q4_1", "Q8_0", "Q5_1", "BF16", "F16"):
        kind, got = gguf.GGMLQuantizationType[name], arrays[f"{name}.weight"]
        if f"{name}.scales" in arrays:
            got = mx.dequantize(
                got, arrays[f"{name}.scales"], arrays[f"{name}.biases"], 32, int(name[1])
            )
        assert_close(
            got,
            gguf.dequantize(gguf.quantize(DATA, kind), kind),
            1,
            mx.bfloat16 if name == "BF16" else mx.float16,
        )


def test_a_type_that_needs_the_package_says_so(theirs, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(RuntimeError, match="Q5_1.weight.*pip install gguf"):
        mx.load(theirs)


def test_the_reference_library_reads_what_is_saved(tmp_path):
    arrays = {
        str(dtype): laid_out((3, 5), "transposed", dtype)
        for dtype in (mx.float32, mx.int8, mx.float16, mx.int64)
    }
    metadata = {
        "name": "é",
        "words": ["a", "b"],
        "count": mx.array(3, mx.uint16),
        "rates": mx.array([0.5]),
    }
    mx.save_gguf(tmp_path / "a", arrays, metadata)
    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    assert {t.name: t.data.tolist() for t in reader.tensors} == {
        name: values(a).tolist() for name, a in arrays.items()
    }
    assert [reader.fields[key].contents() for key in metadata] == ["é", ["a", "b"], 3, [0.5]]


def test_open_files_work_too():
    file, a = io.BytesIO(), laid_out((2, 3), "reversed", mx.bfloat16)
    mx.save_gguf(file, {"a": a, "empty": mx.zeros((0, 2))})
    loaded = mx.load(io.BytesIO(file.getvalue()), "gguf")
    assert_same_bits(loaded["a"], a)
    assert loaded["empty"].shape == (0, 2)


def test_what_the_format_lacks_raises_before_a_byte_is_written(tmp_path):
    with pytest.raises(RuntimeError, match="'a' is uint32"):
        mx.save_gguf(tmp_path / "a", {"a": mx.zeros(1, mx.uint32)})
    with pytest.raises(ValueError, match="metadata 'k'"):
        mx.save_gguf(tmp_path / "a", {}, {"k": mx.zeros((1, 1))})
    assert list(tmp_path.iterdir()) == []
