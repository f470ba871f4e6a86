"""Time nuvec, and whichever peers are installed, on the same work."""

import argparse
import contextlib
import itertools
import json
import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import nuvec as mx
from nuvec.bench import (
    beside_torch,
    footprint,
    huge,
    loading,
    measure,
    reductions,
    sizes,
    transforms,
)
from nuvec.bench.programs import command as programs
from nuvec.bench.tier import Tier
from nuvec.bench.workloads import WORKLOADS

PEERS = ("mlx", "torch", "jax", "numpy")
FIGURES = {
    **transforms.FIGURES,
    **sizes.FIGURES,
    "load": loading.figure,
    "reductions": reductions.figure,
    "huge": huge.figure,
}
TIMED = [name for name, workload in WORKLOADS.items() if workload.cpu or workload.gpu]
NAMES = (*TIMED, *FIGURES, *beside_torch.FIGURES, "import", "memory")
GPU_ONLY = ("reductions", "huge")
QUICK = [
    *TIMED[: TIMED.index("decode-4bit")],
    "from-list",
    "to-list",
    *transforms.FIGURES,
    "import",
]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m nuvec.bench",
        description=__doc__,
        epilog="Whole programs have their own command: %(prog)s programs --help",
    )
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
        "--against",
        help=f"any of {','.join(PEERS)}; by default all, or just numpy for a quick run without "
        "names and without --check",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--check",
        action="store_true",
        help="fail if a target is missed, or has no peer to measure it by",
    )
    options = parser.parse_args()
    if options.against is None:
        options.against = ",".join(PEERS) if options.names or options.check else "numpy"
    options.against = [peer for peer in options.against.split(",") if peer]
    for given, known in ((options.names, (*NAMES, "all")), (options.against, PEERS)):
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(sorted(unknown))} is not one of: {', '.join(known)}")
    options.device = options.device or mx.default_device().type.name
    possible = [name for name in NAMES if options.device == "gpu" or name not in GPU_ONLY]
    options.names = possible if "all" in options.names else options.names or QUICK
    return options


def _timed_rows(
    names: list[str], device: str, against: list[str], versions: dict[str, str]
) -> Iterator[dict[str, Any]]:
    names = [name for name in names if name in WORKLOADS and getattr(WORKLOADS[name], device)]
    if names:
        with contextlib.closing(Tier(device, against)) as tier:
            yield from map(tier.row, names)
            versions.update(tier.versions)


def _footprint_rows(names: list[str], device: str) -> Iterator[dict[str, Any]]:
    figures = FIGURES | {name: partial(f, device) for name, f in beside_torch.FIGURES.items()}
    for name in filter(names.__contains__, figures):
        with mx.stream(getattr(mx, device)):
            value, limit, text = figures[name]()
        measured = value if math.isfinite(value) else None  # JSON has no infinity
        yield {"name": name, "value": measured, "text": text, "met": value <= limit}
    if "import" in names:
        extra = footprint.extra_import_seconds()
        text = f"{extra:.3f} s more than NumPy (at most {footprint.IMPORT_LIMIT})"
        yield {
            "name": "import",
            "value": extra,
            "text": text,
            "met": extra <= footprint.IMPORT_LIMIT,
        }
    if "memory" in names:
        print(f"Generating {footprint.TOKENS:,} tokens", file=sys.stderr)
        with measure.process() as pool:
            early, late = pool.submit(footprint.generation_memory, device).result()
        text = (
            f"{early:.3f}, then {late:.3f} times the weights and KV cache (at most "
            f"{footprint.MEMORY_LIMIT})"
        )
        yield {"name": "memory", "value": late, "text": text, "met": late <= footprint.MEMORY_LIMIT}


def _line(row: dict[str, Any]) -> str:
    if "text" in row:
        return f"{row['name']:25}{row['text']}{'' if row['met'] else '  MISSED'}"
    share = f"{row['share']:7.0%}" if row["share"] else " " * 7
    ours = f"{row['name']:25}{1e3 * row['seconds']:9.3f}{row['spread']:8.1%}{share}"
    if row["ratio"] is None:
        return f"{ours}  no peer measured"
    modes = {peer: f" ({mode})" for peer, mode in row["modes"].items()}
    peers = ", ".join(
        f"{peer}{modes.get(peer, '')} {1e3 * seconds:.3f}" for peer, seconds in row["peers"].items()
    )
    return (
        f"{ours}{row['ratio']:7.2f}{row['target']:7.2f}  {peers}{'' if row['met'] else '  MISSED'}"
    )


def main() -> int:
    if sys.argv[1:2] == ["programs"]:
        return programs.main(sys.argv[2:])
    options = _options()
    versions: dict[str, str] = {}
    device = options.device
    info = mx.device_info(getattr(mx, device))
    rows = []
    if not options.json:
        print(", ".join(f"{key} {value}" for key, value in info.items()))
        print(
            f"{'workload':25}{'ms':>9}{'spread':>8}{'limit':>7}{'ratio':>7}{'target':>7}  peers, ms"
        )
    timed = _timed_rows(options.names, device, options.against, versions)
    for row in itertools.chain(timed, _footprint_rows(options.names, device)):
        rows.append(row)
        if not options.json:
            print(_line(row), flush=True)
    if options.json:
        print(json.dumps({"device": info, "versions": versions, "results": rows}, indent=1))
    elif versions:
        print(", ".join(f"{library} {version}" for library, version in versions.items()))
    return int(options.check and not all(row["met"] for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RuntimeError as error:
        sys.exit(f"error: {error}")
