"""The workloads in MLX, which runs the very code that nuvec does."""

import mlx.core

from nuvec.bench.contender import Contender


def contender(device: str) -> Contender:
    return Contender(mlx.core, device)
