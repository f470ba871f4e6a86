import gc
import importlib.util
import pickle
import weakref

import numpy as np
import pytest

import nuvec as mx
from nuvec.core import device as registry
from nuvec.core.dtype import BY_NAME
from tests import devices
from tests.helpers import LAYOUTS, assert_close, assert_same_bits, laid_out, sample, values


@pytest.fixture(autouse=True)
def on_the_cpu():
    with mx.stream(mx.cpu):
        yield


@pytest.fixture
def torch():
    if importlib.util.find_spec("torch") is None:
        devices.lacking("PyTorch is not installed.")
    return importlib.import_module("torch")


class Only:
    """Shows nothing of an array but DLPack, as a library before version 1 would."""

    def __init__(self, a):
        self.__dlpack_device__ = a.__dlpack_device__
        self.__dlpack__ = lambda stream=None: a.__dlpack__(stream=stream)


@pytest.mark.parametrize("name", sorted(set(BY_NAME) - {"bfloat16"}))
def test_each_dtype_goes_to_numpy_and_back_without_a_copy(name):
    data = np.arange(6).reshape(2, 3).astype(name)
    a = mx.from_dlpack(data.T, copy=False)
    back = np.from_dlpack(a)
    assert (a.dtype.name, a.tolist()) == (name, data.T.tolist())
    assert (
        np.shares_memory(back, data) and back.strides == data.T.strides and not back.flags.writeable
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_both_ways(layout, device):
    with mx.stream(device):
        a = laid_out((3, 4), layout)
        assert_close(mx.from_dlpack(Only(a)) + 1, values(a) + 1, 0)
        assert_close(mx.array(Only(a)), values(a), 0)
        assert_close(mx.from_dlpack(values(a)[::-1, ::2]) + 1, values(a)[::-1, ::2] + 1, 0)
        np.testing.assert_array_equal(np.from_dlpack(a + 1, device="cpu"), values(a) + 1)


def test_memory_is_shared_only_where_that_is_asked_for():
    data = np.zeros(3, np.float32)
    shared = [
        mx.from_dlpack(data),
        mx.asarray(data, copy=False),
        mx.asarray(memoryview(data), copy=False),
    ]
    copies = [
        mx.array(data),
        mx.asarray(data),
        mx.from_dlpack(data, copy=True),
        mx.array(Only(data)),
    ]
    data[0] = 1
    assert [a[0].item() for a in shared + copies] == [1] * 3 + [0] * 4


def test_shared_memory_is_never_written_or_donated(device):
    with mx.stream(device):
        data, a = np.ones(64, np.float32), sample(64) + 1
        expected, taken, lent = values(a), mx.from_dlpack(data), mx.from_dlpack(Only(a))
        for _ in range(2):
            a += 1
            taken += 1
            mx.eval(a, taken)
        assert data.tolist() == [1] * 64
        assert_close(lent, expected, 0)


def test_each_side_keeps_the_others_memory_alive_and_then_lets_go():
    data = np.arange(1000.0, dtype=np.float32)
    alive, a = weakref.ref(data), mx.from_dlpack(data)
    unused, back = a.__dlpack__(), np.from_dlpack(a)
    del data, a, unused
    gc.collect()
    assert alive() is not None and back[-1] == 999
    del back
    assert alive() is None


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: mx.from_dlpack([1]), TypeError, "__dlpack__"),
        (lambda: mx.ones(2)[::-1].__dlpack__(copy=False), BufferError, "reversed"),
        (lambda: mx.ones(2).__dlpack__(dl_device=(4, 0)), BufferError, "cannot share"),
        (lambda: mx.ones(2).__dlpack__(stream=1), ValueError, "Only CUDA takes a stream"),
        (lambda: mx.asarray(np.ones(2, ">f4"), copy=False), ValueError, "needs a copy"),
        (lambda: mx.asarray(np.ones(2), mx.int8, copy=False), ValueError, "needs a copy"),
        (lambda: np.from_dlpack(mx.linalg.inv(mx.zeros((1, 1)))), RuntimeError, "Singular"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pytorch_on_the_cpu(torch):
    tensor = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    a = mx.from_dlpack(tensor)
    assert (a.dtype, a.tolist(), mx.array(tensor).tolist()) == (mx.bfloat16, *[tensor.tolist()] * 2)
    assert torch.from_dlpack(a).data_ptr() == tensor.data_ptr()
    assert torch.from_dlpack(a[::-1] * 2).tolist() == (tensor.flip(0) * 2).tolist()


def test_jax_on_the_default_device():
    if not importlib.util.find_spec("jax"):
        devices.lacking("JAX is not installed: pip install '.[reference]'")
    jnp = importlib.import_module("jax.numpy")
    given = jnp.arange(6.0).reshape(2, 3)
    with mx.stream(mx.gpu if given.__dlpack_device__()[0] == 2 else mx.cpu):
        assert jnp.from_dlpack(mx.from_dlpack(given) * 2).tolist() == [[0, 2, 4], [6, 8, 10]]


def test_pytorch_on_cuda_waits_for_work_in_both_directions(torch):
    gpu = devices.find("gpu")
    if registry.backend(gpu).shared_stream is None:
        pytest.skip("It needs CUDA.")
    with mx.stream(gpu), torch.cuda.stream(torch.cuda.Stream()):
        ones = torch.ones(8192, 8192, device="cuda")
        slow = ones @ ones / 8192 @ ones
        assert mx.from_dlpack(slow)[-1, 1:].min().item() == 8192
        assert mx.from_dlpack(ones @ ones)[5, 5].item() == 8192
        a = mx.from_dlpack(ones)
        assert torch.from_dlpack(a).data_ptr() == ones.data_ptr()
        assert torch.from_dlpack(a @ a / 8192 @ a).min().item() == 8192


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_pickles_keep_every_bit(dtype):
    for a in (laid_out((2, 3), "reversed", dtype), sample((), dtype), sample((0, 2), dtype)):
        assert_same_bits(pickle.loads(pickle.dumps(a)), a)


def test_a_pickle_of_the_first_form_opens():
    kept = b"cnuvec.frontend.array\narray\n(I0\ntR(Vint16\n(I2\ntC\x04\x01\x00\xff\xfftb."
    assert pickle.loads(kept).tolist() == [1, -1]


def test_lists_that_leave_the_quick_path_halfway():
    assert mx.array([[1, 2], [3, 4.5]]).tolist() == [[1, 2], [3, 4.5]]
    assert (mx.array([1, 2**31]).dtype, mx.array([1.5, True]).tolist()) == (mx.int64, [1.5, 1])
    assert mx.array([[1, 2], (3, 4), mx.array([5, 6])]).tolist() == [[1, 2], [3, 4], [5, 6]]
