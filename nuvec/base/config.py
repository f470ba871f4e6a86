"""What nuvec takes from its surroundings: environment variables, limits and folders."""

import math
import os
from collections.abc import Sequence
from pathlib import Path


def choice(name: str, allowed: Sequence[str]) -> str | None:
    """The value of variable `name`, which must be unset, empty or one of `allowed`."""
    value = os.environ.get(name) or None
    if value is not None and value not in allowed:
        raise ValueError(f"[nuvec] {name}={value} is not one of: {', '.join(allowed)}.")
    return value


def flag(name: str) -> bool:
    """Whether the on/off variable `name` is on."""
    return choice(name, ("0", "1")) == "1"


def thread_count() -> int:
    """NUVEC_NUM_THREADS, or else the cores that affinity and the cgroup quota allow."""
    value = os.environ.get("NUVEC_NUM_THREADS")
    if value:
        if not value.isdecimal() or not 1 <= int(value) <= 1024:
            raise ValueError(f"[nuvec] NUVEC_NUM_THREADS={value} is not a number from 1 to 1024.")
        return int(value)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, cgroup_cores(Path("/sys/fs/cgroup")) or cores)


def cgroup_cores(root: Path) -> int | None:
    """The CPU quota under `root` (cgroup v2 or v1) in whole cores, or None without one."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(w) for f in files for w in (root / f).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None


def is_launched() -> bool:
    """Whether a launcher of MPI programs started this process."""
    return any(name in os.environ for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"))


def local_rank() -> int:
    """This process's number among those that the launcher started on this machine."""
    names = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    values = [os.environ.get(name, "") for name in names if is_launched()]
    return next((int(value) for value in values if value.isdecimal()), 0)


def physical_memory() -> int:
    """The machine's bytes of memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


# A finalizer may need a new kernel while Python exits. By then `pathlib` can fail to import a
# module, and only `io` still has `open`.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def data_folder(installed: str, in_checkout: str) -> str:
    """A folder that the build copies into the package, or else its source in the checkout."""
    inside = os.path.join(_PACKAGE, installed)
    return inside if os.path.isdir(inside) else os.path.join(os.path.dirname(_PACKAGE), in_checkout)


def cache_directory() -> str:
    """Where compiled GPU kernels are kept between runs. Without a home it starts with "~"."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nuvec")
