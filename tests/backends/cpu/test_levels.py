"""The kernels at each vector level that this processor has, and with any number of threads."""

import pytest

from nuvec.backends.cpu import library, system
from tests import devices
from tests.helpers import run_python, run_script


@pytest.mark.parametrize("level", [level for level in system.levels() if level != library.LEVEL])
def test_the_kernel_tests_pass_at_each_other_level(level):
    tests = ["tests/ops", "tests/schedule/test_fusion.py", "tests/backends/cpu/test_expressions.py"]
    # These two try the front end more than the kernels.
    tests += ["tests/recorded" if devices.EVERY_CASE else "--ignore=tests/ops/test_differential.py"]
    options = ["-q", "-p", "no:cacheprovider", "--devices=cpu"]
    done = run_python("-m", "pytest", *options, *tests, NUVEC_CPU_LEVEL=level)
    assert " passed" in done.stdout


def test_results_do_not_depend_on_the_number_of_threads():
    script = """
        import hashlib
        import nuvec as mx
        mx.random.seed(0)
        a, rows = mx.random.normal((900, 700)), mx.random.randint(0, 9, (900,))
        q = a[:, :64].reshape(1, 3, 300, 64)
        image, taps = a.reshape(1, 90, 70, 100), a[:100, :9].reshape(100, 3, 3, 1)
        filters = a[:20].reshape(70, 2, 1, 100)
        results = [
            *mx.grad(lambda x, w: mx.conv2d(x, w).square().sum(), (0, 1))(image, filters),
            mx.conv2d(image[:, :9, :9].astype(mx.float16), filters.astype(mx.float16)),
            mx.grad(lambda w: mx.conv2d(image, w, groups=100).square().sum())(taps),
            a.sum(), a.sum(0), mx.exp(a).sum(1), a[:2] @ a.T, a[:1] @ a[:700],
            mx.softmax(a, -1), mx.zeros((9, 700)).at[rows].add(a),
            mx.fast.scaled_dot_product_attention(q, q, q, scale=0.1),
        ]
        print([hashlib.sha256(mx.contiguous(result)).hexdigest() for result in results])
    """
    assert (
        len({run_script(script, NUVEC_DEVICE="cpu", NUVEC_NUM_THREADS=n).stdout for n in "125"})
        == 1
    )
