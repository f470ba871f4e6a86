"""The benchmark's results, as tables and as the README's chart."""

import pytest
import record

from nuvec.bench.programs import contest, table

TEXT = (record.FOLDER / "README.md").read_text("utf-8")


def workload(name, **changes):
    peers = {"mlx": 0.001, "torch": 0.003, "jax": 0.005}
    row = {"name": name, "seconds": 0.004, "share": 0.5, "peers": peers, "ratio": 0.75}
    return row | {"target": 1.0, "met": False} | changes


def test_the_chart_shows_the_current_figures():
    drawn = (record.FOLDER / "chart.svg").read_text("utf-8")
    assert drawn == record.drawing(TEXT), "Run: python bench/record.py"


def test_a_result_replaces_its_row_and_nothing_else():
    report = {"results": [workload("gpt2"), {"name": "import", "text": "quick"}]}
    text = record.recorded(TEXT, "cpu", report)
    ((old, new),) = (
        pair for pair in zip(TEXT.split("\n"), text.split("\n"), strict=True) if len(set(pair)) > 1
    )
    assert old.split("|")[1] == new.split("|")[1]
    assert new.endswith("| 4.000 | 50% | PyTorch 3.000, MLX 1.000 | **0.75** | 1 |")
    assert record.ratios(text, "cpu")["training GPT-2"] == 0.75


def test_a_program_is_charted_at_its_usual_shape():
    def row(case, *seconds):
        ways = {
            str(way): {"seconds": s, "peak_bytes": 2e6, "first_call": 1}
            for way, s in zip(contest.OURS + contest.THEIRS[:2], seconds, strict=True)
        }
        return case._asdict() | {"ways": ways} | contest.verdict(case, ways)

    usual, drawn = table.usual("forces", "gpu"), table.drawn("forces", "gpu", 1)
    report = {"seed": 1, "results": [row(usual, 2, 1, 9, 6), row(drawn, 2, 2, 1, 3)]}
    text = record.recorded(TEXT, "gpu", report)
    assert "| `forces` | 2000.000 | 1000.000 | 6000.000 | 2; 2 | first call | 3.00 | 1 |" in text
    assert "| speed, first call | **0.50** | 0.85 |" in text
    assert record.recorded(text, "gpu", report) == text
    assert record.ratios(text, "gpu")["forces"] == 3


def test_a_row_without_a_peer_is_refused():
    with pytest.raises(ValueError, match="gelu has no ratio"):
        record.recorded(TEXT, "cpu", {"results": [workload("gelu", ratio=None)]})
