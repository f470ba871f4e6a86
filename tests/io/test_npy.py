import io
import os
import zipfile

import numpy as np
import pytest

import nuvec as mx
from nuvec.core.dtype import BY_NAME
from tests.helpers import active_memory, assert_same_bits, laid_out, values

pytestmark = pytest.mark.usefixtures("on_the_cpu")
DATA = np.arange(24).reshape(2, 3, 4) * 5.5 - 20
ARRAYS = {
    **{name: (DATA % 100).astype(name) for name in BY_NAME if name != "bfloat16"},
    "fortran": np.asfortranarray(DATA),
    "big-endian": DATA.astype(">f4"),
    "both/é": np.asfortranarray(DATA * (1 + 2j)).astype(">c16"),
    "0-d": np.array(3, ">i2"),
    "empty": np.zeros((0, 3), ">f8"),
}


def assert_equal(a, expected):
    assert (a.dtype.name, a.shape, a.tolist()) == (
        expected.dtype.name,
        expected.shape,
        expected.tolist(),
    )


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("version", [(1, 0), (3, 0)])
def test_reads_an_array_that_numpy_writes(name, version, tmp_path):
    with open(tmp_path / "Ä.NPY", "wb") as file:
        np.lib.format.write_array(file, ARRAYS[name], version)
    for mmap in (False, True):
        assert_equal(mx.load(tmp_path / "Ä.NPY", mmap=mmap), ARRAYS[name])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_an_archive_that_numpy_writes(save, tmp_path):
    save(tmp_path / "a.npz", **ARRAYS)
    with open(tmp_path / "a.npz", "rb") as file:
        for loaded in (
            mx.load(tmp_path / "a.npz"),
            mx.load(tmp_path / "a.npz", mmap=True),
            mx.load(file),
        ):
            assert list(loaded) == list(ARRAYS)
            for name, a in loaded.items():
                assert_equal(a, ARRAYS[name])


@pytest.mark.parametrize("save", [mx.savez, mx.savez_compressed])
def test_numpy_reads_what_is_saved(save, tmp_path):
    arrays = {name: laid_out((2, 3), "transposed", dtype) for name, dtype in BY_NAME.items()}
    save(tmp_path / "a", mx.array(1), mx.zeros((2, 0)), **arrays)
    theirs, ours = np.load(tmp_path / "a.npz"), mx.load(tmp_path / "a.npz")
    assert (theirs["arr_0"].tolist(), theirs["arr_1"].shape) == (1, (2, 0))
    for name, a in arrays.items():
        assert (
            theirs[name].tobytes()
            == values(a.view(mx.uint16) if name == "bfloat16" else a).tobytes()
        )
        assert_same_bits(ours[name], a)


def test_arrays_follow_each_other_in_an_open_file():
    file = io.BytesIO()
    mx.save(file, mx.array([1, 2]))
    np.save(file, np.array(2.5))
    file.seek(0)
    assert np.load(io.BytesIO(file.getvalue())).tolist() == mx.load(file, "npy").tolist() == [1, 2]
    assert mx.load(file, "npy").item() == 2.5


def test_a_stored_archive_is_read_at_first_use(tmp_path):
    mx.savez(tmp_path / "a", a=mx.ones(100_000), b=mx.ones(100_000))
    before, loaded = active_memory(), mx.load(tmp_path / "a.npz")
    mx.eval(loaded["a"])
    assert 400_000 <= active_memory() - before < 500_000


def test_any_byte_is_a_valid_boolean(tmp_path):
    np.save(tmp_path / "a", np.array([0, 2, 255], np.uint8).view(bool))
    assert mx.load(tmp_path / "a.npy").sum().item() == 2


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "a", x=np.array([{}]))
    with pytest.raises(RuntimeError, match="'x.npy' holds object"):
        mx.load(tmp_path / "a.npz")


def test_an_archive_that_claims_to_inflate_without_end_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"")
        archive.infolist()[0].file_size = 2**40
    with pytest.raises(RuntimeError, match="would inflate to 1,099,511,627,776 bytes"):
        mx.load(tmp_path / "a.npz")


def test_a_file_that_another_program_rewrites_fails_only_unread_arrays(tmp_path):
    np.savez(tmp_path / "a", read=np.ones(3), unread=np.ones(3))
    os.utime(tmp_path / "a.npz", (0, 0))
    loaded = mx.load(tmp_path / "a.npz")
    mx.eval(loaded["read"])
    np.savez(tmp_path / "a", read=np.zeros(3), unread=np.zeros(3))
    assert loaded["read"].tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="'unread.npy' .* has been changed"):
        loaded["unread"].tolist()
