"""The workloads in NumPy."""

import numpy as np

from nuvec.bench.contender import Pair
from nuvec.bench.workloads import CHECKED


class contender:
    def __init__(self, device: str) -> None:
        self.version = np.__version__

    def total(self, x: np.ndarray, axis: int) -> Pair:
        return lambda: x.sum(axis), lambda: x.sum(axis)[:CHECKED]

    def matmul(self, a: np.ndarray, b: np.ndarray, dtype: str) -> Pair:
        return lambda: a @ b, lambda: (a @ b)[0, :CHECKED]
