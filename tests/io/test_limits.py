"""Files past a limit are refused in little memory, and a killed save loses nothing."""

import io
import struct
import sys
import zipfile

import numpy as np
import pytest

import nuvec as mx
from tests.helpers import run_script

pytestmark = pytest.mark.usefixtures("on_the_cpu")
GGUF = b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + struct.pack("<Q", 1) + b"k"
LIST, STRING, BYTE = 9, 8, 0


def npy(text):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def safetensors(text):
    return struct.pack("<Q", len(text)) + text


def inflating():
    """A small archive whose directory says that it holds 4 GB."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(100_000))
        archive.infolist()[0].file_size = 4 * 10**9
    return file.getvalue()


# By name: the first bytes, the size that zeros fill it to, and the cause that is named.
FILES = {
    "long.safetensors": (struct.pack("<Q", 2 * 10**9), 2 * 10**9 + 8, "above the limit"),
    "deep.safetensors": (safetensors(b"[" * 200_000), 0, "not valid JSON"),
    "wide.safetensors": (
        safetensors(
            b'{"a":{"dtype":"U8","shape":[1099511627776],"data_offsets":[0,1099511627776]}}'
        ),
        0,
        "truncated",
    ),
    "long.npy": (npy(b" " * 20_000), 0, "above 10,000"),
    "deep.npy": (npy(b"(" * 9000), 0, "not valid"),
    "wide.npy": (
        npy(b"{'descr':'<f4','fortran_order':False,'shape':(1099511627776,)}"),
        0,
        "truncated",
    ),
    "large.npz": (inflating(), 0, "would inflate"),
    "long.gguf": (GGUF + struct.pack("<IQ", STRING, 10**9), 2 * 10**9, "would pass"),
    "wide.gguf": (GGUF + struct.pack("<IIQ", LIST, BYTE, 10**9), 2 * 10**9, "would pass"),
    "many.gguf": (GGUF + struct.pack("<IIQ", LIST, STRING, 10**8), 10**9, "would list"),
    "deep.gguf": (GGUF + struct.pack("<I", LIST) + struct.pack("<IQ", LIST, 1) * 99, 0, "nested"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
def test_files_past_a_limit_are_refused_under_a_memory_cap(tmp_path):
    for name, (opening, size, _) in FILES.items():
        with open(tmp_path / name, "wb") as file:
            file.write(opening)
            file.truncate(max(size, len(opening)))
    script = f"""
        import resource
        import nuvec as mx
        with open("/proc/self/statm") as file:
            cap = int(file.read().split()[0]) * resource.getpagesize() + 50_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for name in {list(FILES)}:
            try:
                mx.load(name)
            except RuntimeError as error:
                print(error)
    """
    lines = run_script(script, cwd=tmp_path, timeout=60, NUVEC_DEVICE="cpu").stdout.splitlines()
    for line, (name, (_, _, cause)) in zip(lines, FILES.items(), strict=True):
        assert name in line and cause in line


def test_a_header_that_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("nuvec.io.safetensors.MAX_HEADER", 1000)
    with pytest.raises(ValueError, match="would not load"):
        mx.save_safetensors(tmp_path / "a", {}, {"notes": "." * 1000})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "save, name", [("save_safetensors", "a.safetensors"), ("save_gguf", "a.gguf")]
)
def test_a_kill_in_the_middle_of_a_save_leaves_the_old_file(tmp_path, save, name):
    getattr(mx, save)(tmp_path / name, {"a": mx.array([7.0])})
    # The system kills a process that writes past this limit.
    script = f"""
        import resource, signal
        import nuvec as mx
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        mx.{save}({name!r}, {{"a": mx.zeros(100_000)}})
    """
    assert run_script(script, cwd=tmp_path, check=False, NUVEC_DEVICE="cpu").returncode < 0
    assert mx.load(tmp_path / name)["a"].tolist() == [7]
    assert [path.stat().st_size for path in tmp_path.glob(".nuvec-*.tmp")] == [50_000]


def test_a_rewrite_right_after_the_load_is_seen(tmp_path):
    path = tmp_path / "a.npy"
    for _ in range(10):
        np.save(path, np.zeros(4))
        with open(path, "r+b", buffering=0) as file:
            unread = mx.load(path)
            file.seek(-1, 2)
            file.write(b"\1")
        with pytest.raises(RuntimeError, match="changed"):
            mx.eval(unread)


@pytest.mark.parametrize("name", ["Ü 模型.SAFETENSORS", "Ü 模型.Npz", "Ü 模型.GGUF"])
def test_ordinary_names_and_empty_arrays(tmp_path, name):
    arrays = {"größe": mx.array([1.5, 2]), "空": mx.zeros((2, 0))}
    savers = {"S": mx.save_safetensors, "z": lambda path, a: mx.savez(path, **a), "F": mx.save_gguf}
    savers[name[-1]](tmp_path / name, arrays)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    loaded = {key: a.tolist() for key, a in mx.load(tmp_path / name).items()}
    assert loaded == {"größe": [1.5, 2], "空": [[], []]}
