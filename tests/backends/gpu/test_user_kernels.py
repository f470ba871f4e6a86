import sys

import numpy as np
import pytest

import nuvec as mx
from nuvec.backends.cuda import compiler
from nuvec.backends.gpu.user_source import Source
from nuvec.core import device as registry
from nuvec.lowering.operands import Operand
from tests import devices
from tests.helpers import assert_close, laid_out, sample, values, wide

EXP = mx.fast.metal_kernel(
    "scaled_exp",
    ["inp", "factor"],
    ["out"],
    """
    const uint i = thread_position_in_grid.x;
    const T x = inp[elem_to_loc(i, inp_shape, inp_strides, inp_ndim)];
    out[i] = T(twice(metal::precise::exp(float(x))) * (NEGATE ? -factor : factor));
    """,
    header="template <typename U>\nU twice(U x) {\n  return x + x;\n}",
    ensure_row_contiguous=False,
)


def scaled_exp(a):
    options = {
        "grid": (a.size, 1, 1),
        "threadgroup": (32, 1, 1),
        "template": [("T", a.dtype), ("NEGATE", True)],
    }
    return EXP(inputs=[a, 0.25], output_shapes=[a.shape], output_dtypes=[a.dtype], **options)[0]


ROWS = mx.fast.metal_kernel(
    "rows",
    ["x"],
    ["sums", "count"],
    """
    threadgroup float parts[GROUPS];
    const uint3 at = thread_position_in_grid;
    const float sum = simd_sum(x[at.y * x_shape[1] + at.x]);
    if (thread_index_in_simdgroup == 0) parts[simdgroup_index_in_threadgroup] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (thread_index_in_threadgroup == 0) {
      for (uint i = 0; i < simdgroups_per_threadgroup; i++)
        atomic_fetch_add_explicit(&sums[at.y], parts[i], memory_order_relaxed);
    }
    atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
    """,
    atomic_outputs=True,
)


def row_sums(x):
    outputs = {"output_shapes": [x.shape[:1], ()], "output_dtypes": [mx.float32, mx.int32]}
    sizes = {"grid": (*x.shape[::-1], 1), "threadgroup": (64, 1, 1)}
    return ROWS(inputs=[x], template=[("GROUPS", 2)], init_value=1, **outputs, **sizes)


LIBRARY = mx.fast.metal_kernel(
    "library",
    ["x"],
    ["narrow", "limits", "z", "places"],
    """
    const uint i = thread_position_in_grid.x;
    const T mine = x[i], largest = simd_max(mine);
    const auto result = max(metal::precise::exp(mine), metal::fast::sqrt(abs(largest)));
    static_assert(sizeof(result) == 2, "a function of bfloat16_t gives bfloat16_t");
    narrow[i] = result;
    limits[0] = float(Limits<T>::min), limits[1] = float(Limits<T>::finite_max);
    limits[2] = float(Limits<half>::finite_min), limits[3] = Limits<float>::max;
    limits[4] = float(Limits<int8_t>::min), limits[5] = float(Limits<uint16_t>::max);
    complex64_t w(float(mine), 1.0f);
    w *= w + 2.0f;
    w /= complex64_t(0.0f, 2.0f);
    z[i].real = w.real, z[i].imag = w.imag;
    places[i] = grid_origin.x + quadgroup_index_in_threadgroup + 10 * quadgroups_per_threadgroup +
        100 * dispatch_quadgroups_per_threadgroup + 10000 * dispatch_simdgroups_per_threadgroup;
    """,
)


def with_library(x):
    shapes = [x.shape, (6,), x.shape, x.shape]
    dtypes = [x.dtype, mx.float32, mx.complex64, mx.uint32]
    options = {"grid": (x.size, 1, 1), "threadgroup": (40, 1, 1), "template": [("T", x.dtype)]}
    return LIBRARY(inputs=[x], output_shapes=shapes, output_dtypes=dtypes, **options)


def source_of(a):
    node = mx.frontend.calls.node_of(a)
    while node.primitive.name != "UserKernel":
        node = node.operands[0]
    call = node.params
    inputs = node.operands[: len(call.kernel.inputs)]
    return Source(call, [Operand(0, x.dtype, x.dims, x.dims) for x in inputs])


def test_a_kernel_finds_what_mlx_declares(gpu):
    a = sample(10, mx.bfloat16)
    (half, limits, z, places), x = with_library(a), wide(a)
    assert_close(half, np.maximum(np.exp(x), np.sqrt(x.max())), 1)
    assert_close(limits, [-np.inf, (2 - 2**-7) * 2**127, -65504, np.inf, -128, 65535], 0)
    assert_close(z, (x + 1j) * (x + 2 + 1j) / 2j)
    assert_close(places, np.arange(10) // 4 + 30 + 1000 + 20000)


def test_complex_arrays_multiply_as_complex_numbers(gpu):
    source = "const uint i = thread_position_in_grid.x; out[i] = x[i] * x[i];"
    z, sizes = sample(5, mx.complex64), {"grid": (5, 1, 1), "threadgroup": (5, 1, 1)}
    kernel = mx.fast.metal_kernel("square", ["x"], ["out"], source)
    (out,) = kernel(inputs=[z], output_shapes=[z.shape], output_dtypes=[z.dtype], **sizes)
    assert_close(out, wide(z) ** 2)


def test_templates_strides_and_a_header(gpu):
    a = laid_out((5, 9), "reversed", mx.bfloat16)
    assert_close(scaled_exp(a), -np.exp(wide(a)) / 2, 1, mx.bfloat16)


def test_threadgroup_memory_simd_calls_and_atomics_over_a_ragged_grid(gpu):
    x = laid_out((3, 173), "transposed")
    sums, count = row_sums(x)
    assert_close(sums, 1 + wide(x).sum(1), 64)
    assert count.item() == 1 + x.size


def test_positions_in_three_dimensions(gpu):
    source = """
        const uint3 i = thread_position_in_grid, n = threads_per_grid;
        const uint3 group = threadgroup_position_in_grid, member = thread_position_in_threadgroup;
        reinterpret_cast<device uint4*>(out)[(i.z * n.y + i.y) * n.x + i.x] =
            uint4(group.x, member.y, threads_per_threadgroup.z, threadgroups_per_grid.y);
    """
    kernel = mx.fast.metal_kernel("positions", [], ["out"], source)
    (out,) = kernel(
        inputs=[],
        output_shapes=[(5, 7, 3, 4)],
        output_dtypes=[mx.uint32],
        grid=(3, 7, 5),
        threadgroup=(2, 3, 4),
    )
    z, y, x = np.indices((5, 7, 3))
    assert_close(out, np.stack([x // 2, y % 3, np.where(z < 4, 4, 1), 0 * x + 3], -1))


def test_under_transforms(gpu):
    a = sample((2, 6), mx.bfloat16)
    assert_close(
        mx.vmap(mx.compile(lambda row: scaled_exp(row[None])[0]))(a), -np.exp(wide(a)) / 2, 1
    )
    with pytest.raises(ValueError, match="scaled_exp has no derivative"):
        mx.grad(lambda a: scaled_exp(a).sum())(a)
    function = mx.custom_function(scaled_exp)
    function.vjp(lambda a, g, out: g * out)
    assert_close(mx.grad(lambda a: function(a).sum())(a), -np.exp(wide(a)) / 2, 1)


def test_a_compile_error_names_the_users_line(gpu):
    kernel = mx.fast.metal_kernel("broken", [], ["out"], "out[0] = 1;\nout[1] = missing;")
    (out,) = kernel(
        inputs=[],
        output_shapes=[(2,)],
        output_dtypes=[mx.int32],
        grid=(1, 1, 1),
        threadgroup=(1, 1, 1),
    )
    with pytest.raises(RuntimeError, match=r"broken[:(]2\b.*missing"):
        mx.eval(out)


CUDA = mx.fast.cuda_kernel(
    "doubled",
    ["inp"],
    ["out"],
    "auto i = cooperative_groups::this_grid().thread_rank();\nif (i < inp_shape[0]) out[i] = T(2 * "
    "inp[i]);",
)


def doubled(a):
    options = {"grid": (a.size, 1, 1), "threadgroup": (16, 1, 1), "template": [("T", a.dtype)]}
    return CUDA(inputs=[a], output_shapes=[a.shape], output_dtypes=[a.dtype], **options)[0]


def test_a_cuda_kernel_runs_on_cuda_alone(device):
    a = sample(37, mx.float16)
    if "cuda" in registry.backend(device).languages:
        assert_close(doubled(a), 2 * values(a), 0)
    else:
        with pytest.raises(RuntimeError, match="cannot run cuda kernels"):
            doubled(a)


def test_a_precompiled_kernel_with_scalars_and_dynamic_shared_memory():
    gpu = devices.find("gpu")
    if not mx.cuda.is_available():
        pytest.skip("It needs CUDA.")
    source = """extern "C" __global__
    void mirror(const float* x, float* out, int n, float step, bool add) {
        extern __shared__ float kept[];
        kept[20000 + threadIdx.y] = x[threadIdx.y];
        __syncthreads();
        out[threadIdx.y] = kept[20000 + n - 1 - threadIdx.y] + add * step;
    }"""
    binary = compiler.Nvrtc().compile(source, mx.device_info(gpu)["architecture"])
    (out,) = mx.fast.precompiled_cuda_kernel(
        name="mirror", compiled_source=binary, inputs=[mx.arange(3.0)], output_shapes=[(3,)],
        output_dtypes=[mx.float32], scalars=[3, 0.5, True], grid=(1, 3, 1), threadgroup=(1, 3, 1),
        shared_memory=81000, stream=gpu,
    )  # fmt: skip
    assert out.tolist() == [2.5, 1.5, 0.5]


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux.")
def test_nvrtc_compiles_them():
    with mx.stream(devices.find("software-cuda")):
        made = [
            scaled_exp(sample((2, 2), mx.float16)),
            row_sums(sample((2, 2)))[0],
            with_library(sample(2, mx.bfloat16))[0],
            doubled(sample(2, mx.bfloat16)),
        ]
    for source in map(source_of, made):
        assert source.name.encode() in compiler.Nvrtc().compile(source.for_cuda(), "sm_80")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"inputs": []}, "got 0 inputs"),
        ({"grid": (1, 1)}, "three sizes"),
        ({"threadgroup": (0, 1, 1)}, "three sizes"),
        ({"grid": (99, 99, 1), "threadgroup": (64, 32, 1)}, "1,024"),
        ({"template": [("T", 1.5)]}, "template argument"),
    ],
)
def test_misuse(change, message):
    good = {
        "inputs": [mx.ones(1)],
        "output_shapes": [(1,)],
        "output_dtypes": [mx.float32],
        "grid": (1, 1, 1),
        "threadgroup": (1, 1, 1),
    }
    with pytest.raises(ValueError, match=message):
        CUDA(**good | change)
