"""Draws chart.svg from the ratios in README.md beside it: python bench/chart.py"""

import html
import math
import re
from pathlib import Path

FOLDER = Path(__file__).parent
ROW, PANEL, LABELS, DOUBLING = 16, 440, 170, 48  # pixels
WIN, LOSS = "#2b7bba", "#d9622b"


def ratios(section: str) -> dict[str, float]:
    text = (FOLDER / "README.md").read_text("utf-8").partition(f"\n## {section}\n")[2]
    rows = re.findall(
        r"^\| `([\w-]+)`.* \| \**([\d.]+)\** \| [\d.]+ \|$", text.partition("\n#")[0], re.M
    )
    return {name: float(ratio) for name, ratio in rows}


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def drawing() -> str:
    panels = {"2 CPU cores": ratios("CPU"), "NVIDIA H100": ratios("GPU")}
    width, height = PANEL * len(panels), 64 + ROW * max(map(len, panels.values()))
    parts = [
        _text(
            width / 2,
            18,
            "The fastest peer's time over nuvec's: above 1, nuvec is faster",
            "middle",
        )
    ]
    for number, (title, found) in enumerate(panels.items()):
        one = number * PANEL + LABELS
        parts.append(_text(one, 42, title, "middle"))
        for row, (name, ratio) in enumerate(sorted(found.items(), key=lambda pair: -pair[1])):
            y, length = 52 + ROW * row, DOUBLING * math.log2(ratio)
            parts += [
                _text(one - DOUBLING, y + 10, name, "end"),
                f'<rect x="{one + min(length, 0):.0f}" y="{y}" width="{max(abs(length), 1):.0f}" '
                f'height="{ROW - 4}" fill="{WIN if ratio >= 1 else LOSS}"/>',
                _text(one + max(length, 0) + 5, y + 10, f"{ratio:.2f}"),
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" '
        'fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


if __name__ == "__main__":
    (FOLDER / "chart.svg").write_text(drawing())
