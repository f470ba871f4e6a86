"""Time whole programs in nuvec and in PyTorch or JAX, at their usual shapes and at drawn ones."""

import argparse
import contextlib
import json
import os
import random
import sys
import tempfile

import nuvec as mx
from nuvec.bench import measure
from nuvec.bench.programs import table
from nuvec.bench.programs.contest import OURS, THEIRS, Contest, Row

_HEADER = (
    f"{'':18}{'ms':>10}{'spread':>8}{'peak MB':>9}{'first, s':>10}{'launches':>10}{'error':>9}"
)


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m nuvec.bench programs", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="PROGRAM", help=f"any of {', '.join(table.PROGRAMS)}")
    add("--device", choices=["cpu", "gpu"], help="by default the GPU if there is one")
    add("--shape", choices=["usual", "drawn"], help="by default both")
    add("--seed", type=int, default=random.randrange(10**6), help="by default a new one")
    add("--shrink", type=int, default=1, metavar="N", help="divide each size, for a smoke test")
    add(
        "--jobs",
        type=int,
        metavar="N",
        help="how many first calls compile at once; by default one, or for a GPU half the cores "
        "and at most 8",
    )
    add("--alone", action="store_true", help="leave out the peers, and so the check of results")
    add("--json", action="store_true", help="print the results as JSON")
    add("--check", action="store_true", help="fail if a target is missed, or has no peer")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(table.PROGRAMS):
        parser.error(f"{', '.join(sorted(unknown))} is not one of: {', '.join(table.PROGRAMS)}")
    options.device = options.device or mx.default_device().type.name
    if options.jobs is None:
        options.jobs = min(8, (os.cpu_count() or 1) // 2 or 1) if options.device == "gpu" else 1
    if min(options.shrink, options.jobs) < 1:
        parser.error("--shrink and --jobs must be at least 1")
    return options


def _cases(options: argparse.Namespace) -> list[table.Case]:
    return [
        case.shrunk(options.shrink)
        for name in options.names or table.PROGRAMS
        for case in (
            table.usual(name, options.device),
            table.drawn(name, options.device, options.seed),
        )
        if options.shape in (None, case.shape)
    ]


def _cell(value: float | None, width: int, form: str, unit: float = 1) -> str:
    return " " * width if value is None else f"{value / unit:{width}{form}}"


def _lines(row: Row) -> list[str]:
    sizes = ", ".join(f"{name} {size:,}" for name, size in row["sizes"].items())
    lines = [f"{row['name']}, {row['shape']}: {row['dtype']}, {sizes}"]
    if "failure" in row:
        return [*lines, f"  FAILED in {row['failure']}"]
    for way, found in row["ways"].items():
        cells = (
            _cell(found["seconds"], 10, ".3f", 1e-3),
            _cell(found["spread"], 8, ".1%"),
            _cell(found["peak_bytes"], 9, ".1f", 1e6),
            _cell(found["first_call"], 10, ".2f"),
            _cell(found["launches"], 10, ".0f"),
            _cell(found["error"], 9, ".0e"),
            "  as a graph" * found["mode"].endswith("graph"),
        )
        lines.append(f"  {way:16}{''.join(cells)}".rstrip())
    ratio = "no peer measured" if row["ratio"] is None else f"ratio {row['ratio']:.2f}"
    outcome = "met" if row["met"] else f"MISSED {', '.join(row['missed'])}"
    return [*lines, f"  {ratio}, target {row['target']:.3g}: {outcome}"]


def main(arguments: list[str]) -> int:
    options, rows = _options(arguments), []
    ways = OURS + tuple(w for w in THEIRS if not options.alone and measure.is_installed(w.library))
    info = mx.device_info(getattr(mx, options.device))
    print(f"Seed {options.seed}. The first calls come first, with empty caches.", file=sys.stderr)
    if not options.json:
        print(", ".join(f"{key} {value}" for key, value in (info | {"seed": options.seed}).items()))
        print(_HEADER, flush=True)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.closing(Contest(ways, folder)) as contest,
    ):
        for row in contest.rows(_cases(options), options.jobs):
            rows.append(row)
            if not options.json:
                print("\n".join(_lines(row)), flush=True)
    if options.json:
        report = {"device": info, "seed": options.seed, "versions": contest.versions}
        print(json.dumps(report | {"results": rows}, indent=1))
    else:
        print(", ".join(f"{library} {version}" for library, version in contest.versions.items()))
    return int(any("failure" in row or (options.check and not row["met"]) for row in rows))
