"""Time nuvec, and whichever peers are installed, on the same work."""

import argparse
import importlib.util
import json
import sys
from typing import Any

import nuvec as mx
from nuvec.bench import footprint, measure
from nuvec.bench.workloads import WORKLOADS, Target

PEERS = ("mlx", "torch", "jax", "numpy")
NAMES = (*WORKLOADS, "import", "memory")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m nuvec.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(NAMES)}, or all; by default all but memory")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="by default the GPU if there is one")
    parser.add_argument("--against", default=",".join(PEERS), help="the peers (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed, or has no peer to measure it by")
    options = parser.parse_args()
    options.against = [peer for peer in options.against.split(",") if peer]
    for given, known in ((options.names, (*NAMES, "all")), (options.against, PEERS)):
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(sorted(unknown))} is not one of: {', '.join(known)}")
    options.names = NAMES if "all" in options.names else options.names or NAMES[:-1]
    return options


def _timed_rows(names: list[str], device: str, against: list[str], versions: dict[str, str]) -> list[dict[str, Any]]:
    targets: dict[str, Target] = {name: getattr(WORKLOADS[name], device) for name in names}
    targets = {name: target for name, target in targets.items() if target}
    results = {}
    for library in ("nuvec", *against):
        chosen = [name for name, target in targets.items() if library in ("nuvec", *target.peers)]
        if chosen and importlib.util.find_spec(library):
            print(f"Measuring {library}: {', '.join(chosen)}", file=sys.stderr)
            results[library] = measure.in_own_process(library, device, chosen)
            versions[library] = results[library]["version"]
    rows = []
    for name, target in targets.items():
        peers = {peer: found[name]["seconds"] for peer, found in results.items() if peer != "nuvec" and name in found}
        ratio = min(peers.values()) / results["nuvec"][name]["seconds"] if peers else None
        met = ratio is not None and ratio >= target.ratio
        rows.append({"name": name, **results["nuvec"][name], "peers": peers, "ratio": ratio, "target": target.ratio, "met": met})
    return rows


def _footprint_rows(names: list[str], device: str) -> list[dict[str, Any]]:
    rows = []
    if "import" in names:
        extra = footprint.extra_import_seconds()
        text = f"{extra:.3f} s more than NumPy (at most {footprint.IMPORT_LIMIT})"
        rows.append({"name": "import", "value": extra, "text": text, "met": extra <= footprint.IMPORT_LIMIT})
    if "memory" in names:
        print(f"Generating {footprint.TOKENS:,} tokens", file=sys.stderr)
        early, late = measure.in_own_process("nuvec", device, ["memory"])
        text = f"{early:.3f}, then {late:.3f} times the weights and KV cache (at most {footprint.MEMORY_LIMIT})"
        rows.append({"name": "memory", "value": late, "text": text, "met": late <= footprint.MEMORY_LIMIT})
    return rows


def _line(row: dict[str, Any]) -> str:
    if "text" in row:
        return f"{row['name']:16}{row['text']}{'' if row['met'] else '  MISSED'}"
    ours = f"{row['name']:16}{1e3 * row['seconds']:9.3f}{row['spread']:8.1%}"
    if not row["peers"]:
        return f"{ours}  no peer measured"
    peers = ", ".join(f"{peer} {1e3 * seconds:.3f}" for peer, seconds in row["peers"].items())
    return f"{ours}{row['ratio']:7.2f}{row['target']:7.2f}  {peers}{'' if row['met'] else '  MISSED'}"


def main() -> int:
    options, versions = _options(), {}
    device = options.device or mx.default_device().type.name
    info = mx.device_info(getattr(mx, device))
    rows = _timed_rows([name for name in options.names if name in WORKLOADS], device, options.against, versions)
    rows += _footprint_rows(options.names, device)
    if options.json:
        print(json.dumps({"device": info, "versions": versions, "results": rows}, indent=1))
    else:
        print(", ".join(f"{key} {value}" for key, value in {**info, **versions}.items()))
        print(f"{'workload':16}{'ms':>9}{'spread':>8}{'ratio':>7}{'target':>7}  peers, ms", *map(_line, rows), sep="\n")
    return int(options.check and not all(row["met"] for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RuntimeError as error:
        sys.exit(f"error: {error}")
