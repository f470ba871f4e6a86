"""Time nuvec, and whichever peers are installed, on the same work."""

import argparse
import importlib.util
import json
import math
import sys
from typing import Any

import nuvec as mx
from nuvec.bench import footprint, huge, loading, measure, reductions, transforms
from nuvec.bench.operations import OPERATIONS
from nuvec.bench.workloads import WORKLOADS

PEERS = ("mlx", "torch", "jax", "numpy")
FIGURES = {
    **transforms.FIGURES,
    "load": loading.figure,
    "reductions": reductions.figure,
    "huge": huge.figure,
}
NAMES = (*WORKLOADS, *FIGURES, "import", "memory")
GPU_ONLY = ("reductions", "huge")
QUICK = [name for name in NAMES if name not in (*OPERATIONS, *GPU_ONLY, "load", "memory")]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m nuvec.bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="WORKLOAD",
        help=f"any of {', '.join(NAMES)}, or all; by default {', '.join(QUICK)}",
    )
    parser.add_argument(
        "--device", choices=["cpu", "gpu"], help="by default the GPU if there is one"
    )
    parser.add_argument(
        "--against", default=",".join(PEERS), help="the peers (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--check",
        action="store_true",
        help="fail if a target is missed, or has no peer to measure it by",
    )
    options = parser.parse_args()
    options.against = [peer for peer in options.against.split(",") if peer]
    for given, known in ((options.names, (*NAMES, "all")), (options.against, PEERS)):
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(sorted(unknown))} is not one of: {', '.join(known)}")
    options.device = options.device or mx.default_device().type.name
    possible = [name for name in NAMES if options.device == "gpu" or name not in GPU_ONLY]
    options.names = possible if "all" in options.names else options.names or QUICK
    return options


def _is_installed(library: str) -> bool:
    # Any folder counts as a package, so look for a module that has a file.
    try:
        spec = importlib.util.find_spec("mlx.core" if library == "mlx" else library)
    except ModuleNotFoundError:
        return False
    return spec is not None and spec.origin is not None


def _timed_rows(
    names: list[str], device: str, against: list[str], versions: dict[str, str]
) -> list[dict[str, Any]]:
    pools = {
        library: measure.process() for library in ("nuvec", *against) if _is_installed(library)
    }
    rows = []
    for name in names:
        if (target := getattr(WORKLOADS[name], device)) is None:
            continue
        wanted = ("nuvec", *target.peers, *["mlx"] * bool(target.over_mlx))
        chosen = {library: pool for library, pool in pools.items() if library in wanted}
        print(f"Measuring {name}: {', '.join(chosen)}", file=sys.stderr)
        results = measure.compare(chosen, device, name)
        versions.update({library: found.pop("version") for library, found in results.items()})
        ours = results.pop("nuvec")
        peers = {peer: found["seconds"] for peer, found in results.items()}
        best = min((peers[peer] for peer in target.peers if peer in peers), default=None)
        ratio = best and best / ours["seconds"]
        met = ratio is not None and ratio >= target.ratio
        met = met and peers.get("mlx", math.inf) >= (target.over_mlx or 0) * ours["seconds"]
        rows.append(
            {
                "name": name,
                **ours,
                "peers": peers,
                "ratio": ratio,
                "target": target.ratio,
                "met": met,
            }
        )
    for pool in pools.values():
        pool.shutdown()
    return rows


def _footprint_rows(names: list[str], device: str) -> list[dict[str, Any]]:
    rows = []
    for name in filter(names.__contains__, FIGURES):
        with mx.stream(getattr(mx, device)):
            value, limit, text = FIGURES[name]()
        rows.append({"name": name, "value": value, "text": text, "met": value <= limit})
    if "import" in names:
        extra = footprint.extra_import_seconds()
        text = f"{extra:.3f} s more than NumPy (at most {footprint.IMPORT_LIMIT})"
        rows.append(
            {"name": "import", "value": extra, "text": text, "met": extra <= footprint.IMPORT_LIMIT}
        )
    if "memory" in names:
        print(f"Generating {footprint.TOKENS:,} tokens", file=sys.stderr)
        with measure.process() as pool:
            early, late = pool.submit(footprint.generation_memory, device).result()
        text = (
            f"{early:.3f}, then {late:.3f} times the weights and KV cache (at most "
            f"{footprint.MEMORY_LIMIT})"
        )
        rows.append(
            {"name": "memory", "value": late, "text": text, "met": late <= footprint.MEMORY_LIMIT}
        )
    return rows


def _line(row: dict[str, Any]) -> str:
    if "text" in row:
        return f"{row['name']:18}{row['text']}{'' if row['met'] else '  MISSED'}"
    ours = f"{row['name']:18}{1e3 * row['seconds']:9.3f}{row['spread']:8.1%}"
    if row["ratio"] is None:
        return f"{ours}  no peer measured"
    peers = ", ".join(f"{peer} {1e3 * seconds:.3f}" for peer, seconds in row["peers"].items())
    return (
        f"{ours}{row['ratio']:7.2f}{row['target']:7.2f}  {peers}{'' if row['met'] else '  MISSED'}"
    )


def main() -> int:
    options = _options()
    versions: dict[str, str] = {}
    device = options.device
    info = mx.device_info(getattr(mx, device))
    rows = _timed_rows(
        [name for name in options.names if name in WORKLOADS], device, options.against, versions
    )
    rows += _footprint_rows(options.names, device)
    if options.json:
        print(json.dumps({"device": info, "versions": versions, "results": rows}, indent=1))
    else:
        print(", ".join(f"{key} {value}" for key, value in {**info, **versions}.items()))
        print(
            f"{'workload':18}{'ms':>9}{'spread':>8}{'ratio':>7}{'target':>7}  peers, ms",
            *map(_line, rows),
            sep="\n",
        )
    return int(options.check and not all(row["met"] for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RuntimeError as error:
        sys.exit(f"error: {error}")
