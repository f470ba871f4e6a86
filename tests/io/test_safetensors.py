import io
import json
import os
import struct

import numpy as np
import pytest
import safetensors.numpy

import nuvec as mx
from nuvec.core.dtype import BY_NAME
from tests.helpers import active_memory, assert_same_bits, laid_out

DATA = {
    name: np.arange(6).reshape(2, 3).astype(name)
    for name in BY_NAME
    if name not in ("bfloat16", "complex64", "complex128")
} | {
    "scalar": np.array(1.5, np.float32),
    "empty": np.zeros((0, 2), np.int16),
    "ünï/côde": np.ones(1, np.uint8),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.safetensors"


@pytest.mark.parametrize("mmap", [False, True])
def test_reads_what_the_reference_library_writes(path, mmap):
    safetensors.numpy.save_file(DATA, path, {"note": "kept"})
    arrays, metadata = mx.load(path, return_metadata=True, mmap=mmap)
    assert (arrays.keys(), metadata) == (DATA.keys(), {"note": "kept"})
    for name, expected in DATA.items():
        np.testing.assert_array_equal(np.array(arrays[name]), expected, strict=True)


def test_the_reference_library_reads_what_is_saved(path):
    with mx.stream(mx.cpu):
        mx.save_safetensors(
            path.with_suffix(""),
            {name: mx.array(a.T, BY_NAME[a.dtype.name]).T for name, a in DATA.items()},
        )
    for name, found in safetensors.numpy.load_file(path).items():
        np.testing.assert_array_equal(found, DATA[name], strict=True)


@pytest.mark.parametrize("mmap", [False, True])
def test_views_round_trip_and_compute_on_each_device(path, mmap, device):
    arrays = {
        str(dtype): laid_out((3, 5), "reversed", dtype) * 2 for dtype in (mx.bfloat16, mx.complex64)
    }
    mx.save_safetensors(
        path, {**arrays, "literal": mx.array(3), "repeated": mx.broadcast_to(mx.array(2), (2, 2))}
    )
    loaded = mx.load(path, mmap=mmap)
    assert (loaded["literal"] * loaded["repeated"]).tolist() == [[6, 6], [6, 6]]
    for name, a in arrays.items():
        assert_same_bits(loaded[name], a)


def test_open_files_work_too():
    file = io.BytesIO()
    mx.save_safetensors(file, {"a": mx.array([1, 2])})
    file.seek(0)
    assert mx.load(file, "safetensors")["a"].tolist() == [1, 2]


def test_lazy_and_mapped_arrays_take_no_memory(path):
    with mx.stream(mx.cpu):
        mx.save_safetensors(path, {"a": mx.ones(100_000), "b": mx.ones(100_000)})
        before = active_memory()
        lazy, mapped = mx.load(path), mx.load(path, mmap=True)
        mx.eval(lazy["a"], mapped)
        assert 400_000 <= active_memory() - before < 500_000
        mapped["a"] += 1
        assert (mapped["a"][0].item(), mx.load(path)["a"][0].item()) == (2, 1)


@pytest.mark.parametrize("mmap", [False, True])
def test_saving_over_the_file_that_arrays_came_from(path, mmap):
    mx.save_safetensors(path, {"b": mx.array(np.arange(5000))})
    saved, unread = mx.load(path, mmap=mmap), mx.load(path, mmap=mmap)
    mx.save_safetensors(path, {"a": mx.array(np.zeros(77, np.int64)), **saved})
    assert mx.load(path)["b"].tolist() == unread["b"].tolist() == list(range(5000))


def test_a_failed_save_keeps_the_old_file(path):
    mx.save_safetensors(path, {"a": mx.array(1)})
    with pytest.raises(ValueError, match="'b'"):
        mx.save_safetensors(path, {"a": mx.array(2), "b": 3})
    with pytest.raises(RuntimeError, match="Cannot write .*missing"):
        mx.save_safetensors(path.parent / "missing" / "file", {})
    assert (mx.load(path)["a"].item(), os.listdir(path.parent)) == (1, [path.name])


def file_of(header, data=b"\0" * 8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


GOOD = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "only 0 bytes"),
        (b"version https://git-lfs", "Git LFS"),
        (b"<!DOCTYPE html><html>", "not safetensors"),
        (file_of({"a": GOOD})[:20], "truncated"),
        (file_of({"a": GOOD})[:-1], "truncated: 'a'"),
        (file_of({"a": GOOD}) + b"x", "goes on"),
        (file_of(b"{broken"), "JSON"),
        (file_of([]), "JSON object"),
        (file_of(b'{"a": 1, "a": 2}'), "twice"),
        (file_of({"a": GOOD, "b": GOOD}), "starts at byte"),
        (file_of({"a": GOOD | {"dtype": "F7"}}), "F7"),
        (file_of({"a": GOOD | {"shape": [3]}}), "takes 12 bytes"),
        (file_of({"a": GOOD | {"shape": [-2]}}), "invalid shape"),
        (file_of({"a": GOOD | {"data_offsets": None}}), "data_offsets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(RuntimeError, match=f"{path.name}: .*{cause}"):
        mx.load(path)


def test_misaligned_arrays_can_be_mapped(path):
    text = json.dumps({"a": GOOD}).encode().ljust(101)
    path.write_bytes(file_of(text, np.array([1, 2], np.float32).tobytes()))
    assert (mx.load(path, mmap=True)["a"] + 1).tolist() == [2, 3]


def test_a_file_that_shrinks_later_fails_only_its_own_arrays(path, device):
    mx.save_safetensors(path, {"a": mx.array(np.ones(100, np.float32))})
    lost = mx.load(path)["a"]
    os.truncate(path, 100)
    with pytest.raises(RuntimeError, match=f"'a' from .*{path.name}: the file has become shorter"):
        mx.eval(lost + 1)
    assert (mx.ones(100) + 1).sum().item() == 200


def test_bytes_at_an_odd_address_can_be_viewed_as_wider_items(device):
    file, data = io.BytesIO(), np.arange(8, dtype=np.int64)
    mx.save_safetensors(file, {"a": mx.zeros(3, mx.uint8), "b": mx.array(data.view(np.uint8))})
    viewed = mx.load(io.BytesIO(file.getvalue()), "safetensors")["b"].view(mx.int64)
    assert (viewed * 2).tolist() == (data * 2).tolist()
    assert np.asarray(viewed).flags.aligned
