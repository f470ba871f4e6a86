"""Every code block of the README and the docs. A page's blocks run in order, and share names."""

import contextlib
import doctest
import functools
import importlib.util
import io
import re
import shlex
import socket
import subprocess
import sys
import time

import pytest

import nuvec as mx
from tests import devices
from tests.distributed.test_ranks import mpirun
from tests.helpers import ROOT, run_python

PAGES = sorted([*ROOT.glob("*.md"), ROOT / "bench/README.md", *ROOT.glob("docs/**/*.md")])
# Commands that cannot run inside the suite, by how they start, and what runs them instead.
ELSEWHERE = {
    "make test": ".ci/run",
    "make lint": ".ci/run",
    "make docs": ".ci/run",
    "make demo": ".ci/run",
    "pip install": "test_install.py; .ci/long installs mlx-lm and mpi4py",
    "xcodebuild": "the macOS job",
}
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page):
    """The language, the file name if there is one, and the text of each."""
    return re.findall(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', page.read_text(), re.M | re.S)


def commands(text):
    lines = [line for line in text.splitlines() if not line.startswith(tuple(ELSEWHERE))]
    return [shlex.split(line, comments=True) for line in lines]


def has_commands(page):
    return any(language == "sh" and commands(text) for language, _, text in blocks(page))


def needs_a_model(page):
    return "import mlx_lm" in page.read_text()


def pages(condition):
    chosen = list(filter(condition, PAGES))
    return pytest.mark.parametrize("page", chosen, ids=[str(p.relative_to(ROOT)) for p in chosen])


def run_program(code, names):
    """A `print` with a comment must give that text."""
    if "import torch" in code and not importlib.util.find_spec("torch"):
        devices.lacking("PyTorch is not installed: pip install '.[reference]'")
    lines = enumerate(code.splitlines(), 1)
    expected = {n: m[1] for n, line in lines if (m := re.match(r" *print\(.*  # (.*)", line))}
    printed = {}

    def record(*values, **options):
        print(*values, **options, file=(text := io.StringIO()))
        printed[sys._getframe(1).f_lineno] = text.getvalue().rstrip("\n")

    names["print"] = record
    exec(code, names)
    del names["print"]
    assert {line: printed.get(line) for line in expected} == expected


def run_session(text, names):
    session = doctest.DocTestParser().get_doctest(text, names, "the block", None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=LOOSELY)
    assert runner.run(session, clear_globs=False).failed == 0
    names.update(session.globs)


def run_command(words, folder, servers):
    if words[:2] == ["mpirun", "-n"] and words[3] == "python":
        assert mpirun(words[2], *words[4:]).stdout
        return
    assert words[0] == "python"
    if "--port" not in words:
        run_python(*words[1:], cwd=folder)
        return
    server = servers.enter_context(subprocess.Popen([sys.executable, *words[1:]]))
    servers.callback(server.kill)
    for _ in range(600):
        assert server.poll() is None
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", int(words[words.index("--port") + 1]))) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError("The server did not start.")


def follow(page, folder, with_commands):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    names = {"__name__": "page"}
    (folder / "examples").symlink_to(ROOT / "examples")
    mx.random.seed(0)
    with contextlib.chdir(folder), contextlib.ExitStack() as servers:
        for language, file, text in blocks(page):
            text = text.replace("8080", port)
            if file:
                (folder / file).parent.mkdir(exist_ok=True)
                (folder / file).write_text(text)
            elif language in ("python", "pycon"):
                (run_program if language == "python" else run_session)(text, names)
            elif language == "sh" and with_commands:
                for words in commands(text):
                    run_command(words, folder, servers)


@pages(lambda page: "```py" in page.read_text() and not needs_a_model(page))
def test_the_programs_print_what_they_say(page, tmp_path):
    follow(page, tmp_path, with_commands=False)


@pytest.mark.outside
@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere mlx-lm brings MLX with it.")
@pages(has_commands)
def test_the_commands_succeed(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    follow(page, tmp_path, with_commands=True)


def test_each_block_is_of_a_kind_that_is_run_or_is_plain_text():
    for page in PAGES:
        for language, file, _ in blocks(page):
            assert file or language in ("python", "pycon", "sh", "text"), page


def test_the_names_in_the_prose_exist():
    modules = {name: importlib.import_module(f"nuvec.{name}") for name in ("nn", "optimizers")}
    modules["mx"] = mx
    for page in PAGES:
        for root, path in re.findall(r"`(mx|nn|optimizers)\.(\w[\w.]*)", page.read_text()):
            functools.reduce(getattr, path.split("."), modules[root])
