"""Files that are damaged, protected, replaced, numerous or mixed."""

import io
import json
import os
import shutil
import struct
import tracemalloc

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import run_script


@pytest.mark.parametrize("how", ["path", "mmap", "open"])
@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
def test_a_flipped_bit_in_an_archive_raises(tmp_path, how, dtype):
    np.savez(path := tmp_path / "w.npz", w=np.ones(30_000, dtype))
    data = bytearray(path.read_bytes())
    data[20_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(RuntimeError, match="'w.npy'.*CRC"):
        mx.eval(mx.load(io.BytesIO(data) if how == "open" else path, "npz", mmap=how == "mmap"))


def test_a_rewrite_that_keeps_the_time_raises_and_other_changes_do_not(tmp_path):
    for name in "abcde":
        np.save(tmp_path / name, np.full(9, ord(name)))
        os.utime(tmp_path / f"{name}.npy", (1, 1))
    a, b, c, d = (mx.load(tmp_path / f"{name}.npy") for name in "abcd")
    shutil.copy2(tmp_path / "e.npy", tmp_path / "a.npy")
    (tmp_path / "b.npy").rename(tmp_path / "moved")
    (tmp_path / "c.npy").chmod(0o400)
    os.link(tmp_path / "d.npy", tmp_path / "linked")
    with pytest.raises(RuntimeError, match="changed"):
        mx.eval(a)
    assert [chr(x[0].item()) for x in (b, c, d)] == ["b", "c", "d"]


@pytest.mark.parametrize("mmap", [False, True])
def test_more_files_than_macos_lets_be_open(tmp_path, mmap):
    for i in range(300):
        np.save(tmp_path / str(i), np.array([i]))
    script = f"""
        import glob, resource, nuvec as mx
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        arrays = [mx.load(path, mmap={mmap}) for path in glob.glob({str(tmp_path / "*")!r})]
        print(mx.stack(arrays).sum().item())
    """
    assert run_script(script).stdout == f"{sum(range(300))}\n"


def test_text_and_dates_in_an_archive_come_as_numpy_arrays(tmp_path):
    others = {"labels": np.array(["cat", "dog"]), "day": np.datetime64("2020-01-01")}
    np.savez(tmp_path / "data.npz", x=np.arange(3), **others)
    loaded = mx.load(tmp_path / "data.npz")
    assert loaded.pop("x").tolist() == [0, 1, 2]
    np.testing.assert_equal(loaded, others)


def test_arrays_that_follow_each_other_in_a_file_take_only_their_own_bytes():
    file = io.BytesIO()
    for i in range(50):
        np.save(file, np.full(5000, i, np.float32))
    size = file.tell()
    file.seek(0)
    tracemalloc.start()
    arrays = [mx.load(file, "npy") for _ in range(50)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [a[0].item() for a in arrays] == list(range(50)) and peak < 2 * size


def test_fp8_tensors_load_as_their_bytes(tmp_path):
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}}).encode()
    (path := tmp_path / "w.safetensors").write_bytes(
        struct.pack("<Q", len(header)) + header + b"8@"
    )
    assert mx.from_fp8(mx.load(path)["w"]).tolist() == [1, 2]


def test_a_k_quantized_tensor_is_unpacked_when_it_is_used(tmp_path):
    import gguf

    blocks, kind = (
        np.random.default_rng(0).integers(0, 40, (64, 144), np.uint8),
        gguf.GGMLQuantizationType.Q4_K,
    )
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    w = mx.load(tmp_path / "m.gguf")["w"]
    assert mx.graph.primitive(w) is not None
    np.testing.assert_array_equal(w, gguf.dequantize(blocks, kind).astype(np.float16))


def test_a_write_protected_file_stays():
    script = """
        import io, os, tempfile, nuvec as mx
        mx.save(io.BytesIO(), ones := mx.ones(2))
        if os.getuid() == 0:
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            os.close(os.open(path := f"{folder}/best.npy", os.O_CREAT, 0o444))
            try:
                mx.save(path, ones)
            except RuntimeError as error:
                print(os.path.getsize(path), "Permission denied" in str(error))
    """
    assert run_script(script, NUVEC_DEVICE="cpu").stdout == "0 True\n"


def test_a_private_file_is_private_while_it_is_written(tmp_path, monkeypatch):
    (path := tmp_path / "w.npy").touch(0o600)
    modes = []
    monkeypatch.setattr(
        os, "fsync", lambda _: modes.extend(p.stat().st_mode for p in tmp_path.iterdir())
    )
    mx.save(path, mx.ones(2))
    assert [mode & 0o777 for mode in modes] == [0o600] * 2
