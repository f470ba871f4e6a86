"""Every code block of the README and the docs, and every example in a docstring."""

import doctest
import inspect
import re
import shlex
import sys

import chart
import numpy as np
import pytest

import nuvec as mx
from docs.site import public
from nuvec import nn, optimizers, utils
from tests.distributed.test_ranks import mpirun
from tests.helpers import ROOT, run_python

PAGES = [*ROOT.glob("*.md"), ROOT / "bench/README.md", *ROOT.glob("docs/**/*.md")]
# Commands that cannot run inside the suite, by how they start, and what runs them instead.
ELSEWHERE = {
    "make test": ".ci/run",
    "make lint": ".ci/run",
    "make docs": ".ci/run",
    "make demo": ".ci/run",
    "pip install": "test_install.py; .ci/long installs mlx-lm and mpi4py",
    "xcodebuild": "the macOS job",
}


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


COMMANDS = [
    shlex.join(shlex.split(line, comments=True))
    for page in sorted(PAGES)
    for line in blocks(page, "sh").splitlines()
    if not line.startswith(tuple(ELSEWHERE))
]


def test_the_chart_shows_the_current_figures():
    assert chart.ratios("CPU") and chart.ratios("GPU")
    assert (ROOT / "bench/chart.svg").read_text() == chart.drawing(), "Run: python bench/chart.py"


def test_each_block_names_its_language():
    for page in PAGES:
        assert set(re.findall(r"^```(.*)", page.read_text(), re.MULTILINE)[::2]) <= {
            "python",
            "sh",
            "text",
        }


@pytest.mark.parametrize(
    "page", [p for p in sorted(PAGES) if blocks(p, "python")], ids=lambda p: p.name
)
def test_the_programs_print_what_they_say(page, capsys):
    code = blocks(page, "python")
    exec(code, {})
    expected = re.findall(r"^print.*  # (.*)", code, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.outside
@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere mlx-lm brings MLX with it.")
@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_succeed(command):
    words = shlex.split(command)
    if words[:2] == ["mpirun", "-n"] and words[3] == "python":
        assert mpirun(words[2], *words[4:]).stdout
    else:
        assert words[0] == "python" and run_python(*words[1:]).stdout


def docstrings(owner, name):
    """The docstring of a module or a class, and those of all that is public in it."""
    yield name, owner.__doc__
    if inspect.ismodule(owner) or inspect.isclass(owner):
        for key, member in public.members(owner).items():
            if not public.is_value(member):
                yield from docstrings(member, f"{name}.{key}")


DOCSTRINGS = dict(pair for m in public.modules() for pair in docstrings(m, m.__name__))
EXAMPLES = {text: name for name, text in DOCSTRINGS.items() if text and ">>>" in text}


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_a_docstrings_example_gives_what_it_shows(text, on_the_cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    imports = {"np": np, "mx": mx, "nn": nn, "optimizers": optimizers, "utils": utils}
    example = doctest.DocTestParser().get_doctest(text, imports, EXAMPLES[text], None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(verbose=False, optionflags=flags).run(example).failed == 0
