"""Every differentiable operation, for the tests of each transform."""

import numpy as np

import nuvec as mx
from nuvec.base.elementwise import OPS
from tests.helpers import sample

ROWS = np.array([2, 0, 2])
attention = mx.fast.scaled_dot_product_attention

# Functions of `a` with shape (3, 4) and `b` with shape (4,), both between 0.2 and 0.9.
ELEMENTWISE = {
    op.function: (
        lambda a, b, f=op.function, n=op.arity: getattr(mx, f)(*(a + (f == "arccosh"), b)[:n])
    )
    for op in OPS.values()
    if any(op.derivatives) and op.promotion != "given"
}
OTHERS = {
    "where": lambda a, b: mx.where(a > 0.5, a, b),
    "full and copy": lambda a, b: mx.full((2, 4), b) * mx.copy(a[:2]),
    "sum and mean": lambda a, b: a.sum(0) * b + a.mean(),
    "prod": lambda a, b: (a * (a > 0.4)).prod(0) + a.prod() + a.prod(1)[0] * b,
    "max and min": lambda a, b: a.max(0) + (a * b).min(),
    "var and logsumexp": lambda a, b: a.var(0) + mx.logsumexp(a * b, 0),
    "softmax": lambda a, b: mx.softmax(a * b, 0),
    "cumsum": lambda a, b: mx.cumsum(a * b, 0, reverse=True),
    "matmul": lambda a, b: (a @ b) * (a @ a.T),
    "batched matmul": lambda a, b: (
        a.reshape(3, 2, 2) @ b.reshape(1, 2, 2) + a.reshape(3, 2, 2) @ b.reshape(2, 2)
    ),
    "views": lambda a, b: mx.contiguous(mx.broadcast_to(b, (3, 4)).T).reshape(3, 4) * a[::-1],
    "slices": lambda a, b: a[2:0:-4, ::-2] * b[1:3] + a.at[1, ::2].set(b[:2])[1:, 2:],
    "concatenate": lambda a, b: mx.concatenate([a, b[None], a]),
    "gather": lambda a, b: a[ROWS] * b + a[ROWS, ROWS][:, None],
    **{
        f"scatter {mode}": (lambda a, b, mode=mode: getattr(a.at[ROWS], mode)(a[::-1] * b * 1.5))
        for mode in ("set", "add", "multiply", "maximum", "minimum")
    },
    "depends": lambda a, b: mx.depends(a, [b * 2]) * b,
    "take_along_axis": lambda a, b: (
        mx.take_along_axis(a * b, mx.argmax(a, 0, True), 0) + a[mx.argmin(b[:3])]
    ),
    "scatter by data": lambda a, b: (
        a.at[mx.argmax(b[:3])].add(b).at[mx.argmin(a, 0), mx.arange(4)].set(b)
    ),
    "masked attention": lambda a, b: attention(
        a.reshape(1, 2, 3, 2),
        a.reshape(1, 1, 6, 2),
        (a * b).reshape(1, 1, 6, 2),
        scale=1.0,
        mask=mx.tile(b[:3], 2),
    ),
    "rms_norm": lambda a, b: mx.fast.rms_norm(a, b, 1e-3),
    "layer_norm": lambda a, b: mx.fast.layer_norm(a, b, b * b, 1e-3),
    "rope": lambda a, b: mx.fast.rope(
        (a * b)[None], 2, traditional=True, base=9.0, scale=1.0, offset=3
    ),
    "attention": lambda a, b: attention(
        a[None, None], (a * b)[None, None], a[None, None], scale=2.0, mask="causal", sinks=b[:1]
    ),
}
FUNCTIONS = ELEMENTWISE | OTHERS
# For the software GPUs, where each new kernel takes a C++ compiler.
SAMPLED = ["power", "softmax", "batched matmul", "gather", "layer_norm"]


def inputs_of(dtype, seed=0):
    """`a` is a transposed and reversed view, and `b` is broadcast against it."""
    a, b = (
        sample(shape, seed=seed + i, low=0.2, high=0.9).astype(dtype)
        for i, shape in enumerate([(4, 3), 4])
    )
    return [a.T[::-1], b]
