"""NVIDIA's GPUs."""

from nuvec.ops import system

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether the GPU is one that nuvec runs through CUDA."""
    return system.gpu_info().get("driver") == "cuda"
