"""The CPU under what macOS has by default, and with a BLAS like Accelerate."""

import sys

import pytest

from tests.helpers import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It imitates macOS on Linux.")


def test_work_fits_small_default_stacks():
    script = """
        import ctypes
        import numpy as np, scipy.linalg
        import nuvec as mx
        c, options = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        c.pthread_attr_init(options)
        c.pthread_attr_setstacksize(options, ctypes.c_size_t(512 << 10))
        assert c.pthread_setattr_default_np(options) == 0
        a = mx.random.normal((600, 600))
        order, lower, upper = mx.linalg.lu(a)
        mx.async_eval(order, lower, upper)
        print(mx.allclose((lower @ upper)[order], a, atol=1e-2).item())
    """
    assert run_script(script, NUVEC_DEVICE="cpu", OPENBLAS_NUM_THREADS="2").stdout == "True\n"


def test_16_bit_and_quantized_matmuls_use_the_pool_with_any_blas():
    script = """
        import ctypes, threading, time
        import nuvec as mx
        from nuvec.backends.cpu import library
        Gemm = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)
        real, threads = Gemm(library.blas("sgemm")[0]), set()

        @Gemm
        def noting(*arguments):
            threads.add(threading.get_native_id())
            time.sleep(0.05)
            real(*arguments)

        library.blas = lambda name: (ctypes.cast(noting, ctypes.c_void_p).value, 0, 0)
        library.HAS_OWN_GEMM, a = False, mx.ones((256, 256), mx.float16)
        for result in (a @ a, mx.quantized_matmul(a, *mx.quantize(a))):
            threads.clear()
            print(result.min().item(), result.max().item(), len(threads))
    """
    done = run_script(script, NUVEC_DEVICE="cpu", NUVEC_NUM_THREADS="2")
    assert done.stdout == "256.0 256.0 2\n" * 2
