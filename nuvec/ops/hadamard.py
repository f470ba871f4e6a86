"""The Walsh-Hadamard transform, as products with the Kronecker factors of its matrix."""

import functools

import numpy as np

from nuvec.core.dtype import at_least_float
from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, on
from nuvec.ops.reduce import widened

# Hadamard matrices of these orders are not unique, and weights are rotated by MLX's: its transform
# of each unit vector, with a set bit for -1.
_ODD_ORDERS = {
    12: "400 d55 13c 769 4f 5da 313 676 3c4 69d f1 5a7",
    20: "7c336 ba38b d91d5 e88fa f066d 7bd39 bde9c ded4e ef4a7 f7a53 359ef 1aef7 8d77b c6bbd 637de "
    "49a0f a0d17 5449b 2e05d 9303e",
    28: "7f8694c bfc14a6 dee2a13 ee71549 f638ae4 fa1e532 fd0d299 3cfd9d2 1f7eca9 8fbf654 c7ddb2a "
    "e3ecd95 f1f66ca 79fb325 5b31f9e ac9af8f 564f7c7 ab27be3 d593df1 6acbef8 b467f3c 66b70bf "
    "b35b85f "
    "d8adc6f 6d54e77 37a877b 9ad43fd cd6a1fe",
}
_LARGEST_FACTOR = 64


@functools.cache
def _matrix(order: int) -> np.ndarray:
    if order in _ODD_ORDERS:
        rows = np.array([int(row, 16) for row in _ODD_ORDERS[order].split()])
        return np.asarray(1 - 2 * (rows[:, None] >> np.arange(order)[::-1] & 1))
    return np.kron([[1, 1], [1, -1]], _matrix(order // 2)) if order > 1 else np.ones((1, 1), int)


def hadamard_transform(a: array, scale: float | None = None, stream: Place = None) -> array:
    """The transform along the last axis, whose length is 1, 12, 20 or 28 times a power of two.

    The default `scale` makes it orthonormal.

    >>> mx.hadamard_transform(mx.array([3.0, 1.0]), scale=1.0)
    array([4, 2], dtype=float32)
    """
    a = as_array(a, "hadamard_transform")
    length = a.shape[-1] if a.ndim else 1
    odd = 4 * length // (length & -length) if length else 0
    if odd != 4 and (odd not in _ODD_ORDERS or length % odd):
        raise ValueError(
            f"[hadamard_transform] The last axis of shape {a.shape} is not 1, 12, 20 or 28 times a "
            "power of two."
        )
    with on(stream):
        x, done = widened(a), 1
        while done < length:
            left = length // done
            order = left if left == odd else min(left // (odd if odd > 4 else 1), _LARGEST_FACTOR)
            matrix = array(_matrix(order), x.dtype)
            x = (
                x.reshape(-1, order) @ matrix
                if done == 1
                else matrix.T @ x.reshape(-1, order, done)
            )
            done *= order
        scaled = x.reshape(a.shape) * (length**-0.5 if scale is None else scale)
        return scaled.astype(at_least_float(a.dtype))
