"""Writes results into the tables of README.md beside it, and draws chart.svg from those tables."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import chart

Row = dict[str, Any]
Cells = list[str]

FOLDER = Path(__file__).parent
MACHINES = {"gpu": "NVIDIA H100 or H200", "cpu": "2 CPU cores"}
LIBRARIES = {"torch": "PyTorch", "jax": "JAX", "mlx": "MLX", "numpy": "NumPy"}
# Those of the workloads that are whole programs. `decode` is not held to its peer's fastest mode.
CHARTED = {
    "training": "training an MLP",
    "gpt2": "training GPT-2",
    "prompt": "Llama, reading a prompt",
    "decode-compiled": "Llama, generating",
    "decode-batch": "Llama, generating 32 texts",
}
HEADERS = {
    "workloads": "workload | nuvec, ms | limit | fastest peer, ms | ratio | target",
    "programs": "{} | nuvec, ms | compiled | peer, ms | peak MB | misses | ratio | target",
}


def _place(text: str, device: str, kind: str) -> re.Match[str]:
    """The table that follows a comment, or the empty place where it is to go."""
    found = re.search(rf"^<!-- {device} {kind} -->\n((?:\n(?:\|.*\n)+)?)", text, re.MULTILINE)
    if not found:
        raise ValueError(f"The README lacks the comment <!-- {device} {kind} -->.")
    return found


def _key(cells: Cells) -> tuple[str, bool]:
    return cells[0].split("`")[1], ", drawn" in cells[0]


def table(text: str, device: str, kind: str) -> dict[tuple[str, bool], Cells]:
    """The rows, by their names and whether their shapes are drawn."""
    lines = _place(text, device, kind)[1].strip().splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {_key(cells): cells for cells in rows}


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.3f}"


def _verdict(row: Row, met: bool) -> Cells:
    return [f"{row['ratio']:.2f}" if met else f"**{row['ratio']:.2f}**", f"{row['target']:.3g}"]


def _workload(row: Row) -> Cells:
    peers = row["peers"]
    rival = min(peers, key=lambda peer: abs(peers[peer] / row["seconds"] - row["ratio"]))
    shown = dict.fromkeys([rival, *peers.keys() & {"mlx"}])  # MLX can be a second target
    return [
        f"`{row['name']}`",
        _ms(row["seconds"]),
        f"{row['share']:.0%}" if row["share"] else "",
        ", ".join(f"{LIBRARIES.get(peer, f'`{peer}`')} {_ms(peers[peer])}" for peer in shown),
        *_verdict(row, row["met"]),
    ]


def _program(row: Row) -> Cells:
    ours = [way for name, way in row["ways"].items() if name.startswith("nuvec")]
    theirs = [way for name, way in row["ways"].items() if not name.startswith("nuvec")]
    best = min(theirs, key=lambda way: way["seconds"])
    peaks = [f"{way['peak_bytes'] / 1e6:,.0f}" for way in (ours[0], best) if way["peak_bytes"]]
    return [
        f"`{row['name']}`" + f", drawn, {row['dtype']}" * (row["shape"] == "drawn"),
        *(_ms(way["seconds"]) for way in (*ours, best)),
        "; ".join(peaks),
        ", ".join(row["missed"]),
        *_verdict(row, "speed" not in row["missed"]),
    ]


def recorded(text: str, device: str, report: dict[str, Any]) -> str:
    """`text` with the report's timed rows. Others stay, as does what a workload's label says."""
    kind = "programs" if "seed" in report else "workloads"
    rows = table(text, device, kind)
    for row in report["results"]:
        if "text" in row:  # an overhead, which is no race against a peer
            continue
        if row.get("ratio") is None:
            raise ValueError(f"{row['name']} has no ratio: {row.get('failure', 'no peer ran')}.")
        cells = _program(row) if kind == "programs" else _workload(row)
        if kind == "workloads":
            cells[0] = rows.get(_key(cells), cells)[0]
        rows[_key(cells)] = cells
    names = [name for name, _ in rows]
    rows = {key: rows[key] for key in sorted(rows, key=lambda key: (names.index(key[0]), key[1]))}
    header = HEADERS[kind].format(MACHINES[device]).split(" | ")
    lines = [
        f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows.values())
    ]
    start, end = _place(text, device, kind).span(1)
    return f"{text[:start]}\n{''.join(lines)}{text[end:]}"


def ratios(text: str, device: str) -> dict[str, float]:
    """Of the whole programs, at their usual shapes."""
    workloads, programs = (table(text, device, kind) for kind in HEADERS)
    rows = {label: workloads[name, False] for name, label in CHARTED.items()}
    rows |= {name: cells for (name, drawn), cells in programs.items() if not drawn}
    return {label: float(cells[-2].strip("*")) for label, cells in rows.items()}


def drawing(text: str) -> str:
    return chart.drawing({machine: ratios(text, device) for device, machine in MACHINES.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for device in MACHINES:
        parser.add_argument(
            f"--{device}", nargs="+", default=[], type=Path, help="files with the output of --json"
        )
    options, text = parser.parse_args(), (FOLDER / "README.md").read_text("utf-8")
    for device in MACHINES:
        for path in getattr(options, device):
            report = json.loads(path.read_bytes())
            text = recorded(text, device, report)
            print(f"The README's text must agree with {report['device']}, {report['versions']}")
    (FOLDER / "chart.svg").write_text(drawing(text), "utf-8")
    (FOLDER / "README.md").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
