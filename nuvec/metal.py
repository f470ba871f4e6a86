"""Apple's GPUs."""

from nuvec.ops import system

__all__ = ["device_info", "is_available"]


def is_available() -> bool:
    """Whether the GPU is one that nuvec runs through Metal."""
    return system.gpu_info().get("driver") == "metal"


def device_info() -> dict[str, str | int]:
    """The GPU's name and limits."""
    if not is_available():
        raise RuntimeError("[metal.device_info] This machine has no GPU that runs through Metal.")
    return system.gpu_info()
