"""The README's chart: a bar for each ratio, on a logarithmic axis."""

import html
import math

# In pixels.
ROW, TOP, LABELS, PANEL, MARGIN = 19, 56, 200, 300, 44
WIN, LOSS = "#2b7bba", "#d9622b"
TITLE = "Whole programs: the fastest peer's time over nuvec's. Above 1, nuvec is faster."


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def _bar(one: float, y: int, ratio: float, scale: float) -> str:
    length = scale * math.log(ratio)
    return (
        f'<rect x="{one + min(length, 0):.0f}" y="{y}" width="{max(abs(length), 1):.0f}" '
        f'height="{ROW - 5}" fill="{WIN if ratio >= 1 else LOSS}"/>'
    ) + _text(one + max(length, 0) + 5, y + 12, f"{ratio:.2f}")


def drawing(panels: dict[str, dict[str, float]]) -> str:
    """SVG, from the ratios by machine and program. The panels share their rows and their scale."""
    names = list(dict.fromkeys(name for ratios in panels.values() for name in ratios))
    logs = [0, *(math.log(ratio) for ratios in panels.values() for ratio in ratios.values())]
    scale = (PANEL - 2 * MARGIN) / max(max(logs) - min(logs), 1)
    width, bottom = LABELS + PANEL * len(panels), TOP + ROW * len(names)
    parts = [_text(width / 2, 20, TITLE, "middle")]
    parts += [_text(LABELS, TOP + ROW * row + 12, name, "end") for row, name in enumerate(names)]
    for number, (machine, ratios) in enumerate(panels.items()):
        one = LABELS + number * PANEL + MARGIN - scale * min(logs)
        parts.append(_text(one, TOP - 10, machine, "middle"))
        parts.append(f'<path d="M{one:.0f} {TOP - 4}V{bottom}" stroke="#999"/>')
        parts += [_bar(one, TOP + ROW * names.index(n), r, scale) for n, r in ratios.items()]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 8}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" '
        'fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
