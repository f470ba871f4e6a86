"""What the standard leaves to us, and libraries that are written against it."""

import pickle

import numpy as np
import pytest

import nuvec as mx
from nuvec import array_api as xp
from tests.helpers import run_script


def test_defaults_and_inspection():
    info = xp.__array_namespace_info__()
    made = [xp.asarray(value).dtype for value in (1.0, 1j, 1)] + [xp.argmax(xp.ones(1)).dtype]
    assert made == list(info.default_dtypes().values())
    assert made == [xp.float32, xp.complex64, xp.int64, xp.int64]
    assert xp.ones(1).device == info.default_device() and info.default_device() in info.devices()
    assert list(info.dtypes(kind="unsigned integer")) == ["uint8", "uint16", "uint32", "uint64"]
    assert xp.ones(1).__array_namespace__(api_version="2024.12") is xp


def test_work_follows_the_device_of_its_arrays(gpu):
    here, there = xp.arange(4.0, device=mx.cpu), xp.arange(4.0)
    assert (xp.sum(here).device, xp.sum(there).device) == (mx.cpu, gpu)
    assert float(xp.sum(here.to_device(gpu) * there)) == 14
    np.testing.assert_array_equal(np.from_dlpack(there.to_device(mx.cpu)), [0, 1, 2, 3])
    with pytest.raises(ValueError, match="several devices"):
        here + there


def test_transforms_see_through_the_namespace():
    slope = mx.grad(lambda a: xp.sum(xp.hypot(xp.asarray(a), 4.0)).native)(mx.array([3.0, 0.0]))
    np.testing.assert_allclose(slope, [0.6, 0], rtol=1e-6)


def test_copies_are_made_as_asked():
    source = np.arange(3.0)
    shared, copied = xp.asarray(source, copy=False), xp.asarray(source)
    source[0] = 7
    assert (float(shared[0]), float(copied[0]), copied.dtype) == (7, 0, xp.float64)
    assert xp.asarray(copied) is copied
    other = xp.asarray(copied, copy=True)
    other[0] = 1
    assert float(copied[0]) == 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(other)), [1, 1, 2])
    np.testing.assert_array_equal(xp.asarray(b"\x01\x02"), np.array([1, 2], np.uint8), strict=True)


@pytest.mark.parametrize(
    "call, error, message",
    [
        ("xp.asarray([1], copy=False)", ValueError, "needs a copy"),
        ("xp.asarray(x, dtype=xp.int8, copy=False)", ValueError, "needs a copy"),
        ("xp.asarray(['a'])", TypeError, "Expected arrays, or numbers"),
        ("xp.astype(x * 1j, xp.float32)", TypeError, "imaginary"),
        ("xp.astype(x, xp.int8) + 300", OverflowError, "does not fit in int8"),
        ("xp.add(1, 2)", TypeError, "At least one operand"),
        ("xp.astype(x, xp.int8).__iadd__(x)", TypeError, "in place"),
        ("x[0, :].__iadd__(x)", ValueError, "in place"),
        ("x[0, :].T", ValueError, "not a matrix"),
        ("xp.take(x, xp.asarray([0]))", ValueError, "needs an axis"),
        ("xp.repeat(x, xp.asarray([-1]))", ValueError, "not negative"),
        ("xp.moveaxis(x, (0, 0), (0, 1))", ValueError, "Cannot move"),
        ("x.__array_namespace__(api_version='2031.12')", ValueError, "edition"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        eval(call, {"xp": xp, "x": xp.ones((2, 2))})


def test_einops_works_on_it():
    einops = pytest.importorskip("einops.array_api")
    image = np.arange(48, dtype=np.float32).reshape(3, 4, 4)
    pooled = einops.reduce(xp.asarray(image), "c (h 2) (w 2) -> h w c", "max")
    assert isinstance(pooled, xp.Array)
    np.testing.assert_array_equal(pooled, image[:, 1::2, 1::2].transpose(1, 2, 0))


def test_scipy_and_scikit_learn_work_on_it():
    pytest.importorskip("sklearn")
    script = """
        import numpy as np, scipy.special, scipy.stats, sklearn
        from sklearn.decomposition import PCA
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
        from nuvec import array_api as xp

        rng = np.random.default_rng(0)
        labels = rng.integers(0, 3, 60)
        points = rng.normal(size=(60, 4)) + labels[:, None]
        sklearn.set_config(array_api_dispatch=True)
        for work in (
            lambda x, y: scipy.special.logsumexp(x, axis=1),
            lambda x, y: scipy.stats.skew(x),
            lambda x, y: PCA(2, svd_solver="full").fit_transform(x),
            lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
        ):
            got = work(xp.asarray(points, device=xp.zeros(0).device), xp.asarray(labels))
            assert isinstance(got, xp.Array), type(got)
            np.testing.assert_allclose(got, work(points, labels), atol=1e-9)
        print("agreed")
    """
    assert run_script(script, SCIPY_ARRAY_API="1", NUVEC_DEVICE="cpu").stdout == "agreed\n"
