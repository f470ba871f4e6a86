import os
import time

import nuvec as mx
from nuvec.backends.gpu import attention, kernels
from nuvec.core import device as registry
from nuvec.doctor import __main__ as doctor
from nuvec.doctor import checks, report
from tests import devices
from tests.helpers import run_python


def test_the_command_reports_the_machine():
    text = run_python("-m", "nuvec.doctor").stdout
    assert "vector_level: " in text and "GPU:" in text and text.endswith("All checks passed.\n")


def test_every_shared_kernel_template_is_checked_and_comes_from_the_list(gpu, capsys):
    assert doctor.main(gpu, []) == 0, capsys.readouterr().out
    driver = registry.backend(gpu).driver
    used = {shader for shader in driver.kernels.loaded if getattr(shader, "definitions", 1) == ""}
    assert {s for s in used if "reduce.metal" not in s.files} <= set(driver.catalogue())
    # On a real GPU, libraries take the place of some.
    shared = [*kernels.catalogue(False), *attention.catalogue(driver.tilings)]
    lacking = {shader.function for shader in shared} - {s.function for s in used}
    assert not (devices.is_software() and lacking)


def test_the_full_report_goes_on_past_failures(gpu, monkeypatch, tmp_path):
    def wrong(a):
        return a + (mx.default_device() == gpu)

    good = kernels.random_bits("uint32", "int")
    bad = kernels.im2col(4, "int")._replace(call="no_such_function();")
    monkeypatch.setattr(registry.backend(gpu).driver, "catalogue", lambda: [bad, good])
    monkeypatch.setattr(checks, "CASES", {"wrong": wrong, "broken": lambda a: a @ a, "fine": abs})
    monkeypatch.setattr(report, "isolated", map)
    monkeypatch.setattr(report, "TIMED", ["unknown"])
    assert doctor.main(gpu, ["--full", "--report", str(tmp_path / "report")]) == 1
    text = (tmp_path / "report").read_text()
    for words in (
        *("im2col.metal compile: FAILED", "no_such_function", "indexing.metal compile: ok"),
        *("wrong: FAILED: ArithmeticError: the result is off by 1", "broken: FAILED: ValueError"),
        *("fine: ok", "unknown is not one of", "3 checks failed."),
    ):
        assert words in text


def test_a_check_that_crashes_or_hangs_is_reported_and_the_next_one_runs(monkeypatch):
    commands = ["kill -9 $PPID", "exit 0"]
    assert list(report.isolated(os.system, commands)) == ["the process crashed", 0]
    monkeypatch.setattr(report, "PATIENCE", 0.01)
    assert list(report.isolated(time.sleep, [60])) == ["it did not end within 0.01 s"]
