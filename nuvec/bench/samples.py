"""The values that workloads start from."""

import numpy as np

CHECKED = 1000  # how many leading values of a result are compared


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    """Standard normal values.

    They repeat with a prime period, which is quicker than drawing all.
    """
    return np.resize(np.random.default_rng(seed).standard_normal(1_000_003, np.float32), shape)
