import nuvec as mx
from nuvec import doctor
from tests.helpers import run_python


def test_the_command_reports_the_machine():
    text = run_python("-m", "nuvec.doctor").stdout
    assert "vector_level: " in text and "GPU:" in text and text.endswith("All checks passed.\n")


def test_each_family_is_checked_on_a_gpu(gpu, capsys):
    assert doctor._main(gpu) == 0
    assert capsys.readouterr().out.count("GPU: ") > len(doctor._FAMILIES)


def test_a_wrong_result_and_an_error_are_both_reported(gpu, capsys, monkeypatch):
    def wrong(a):
        return a + (mx.default_device() == gpu)

    monkeypatch.setattr(doctor, "_FAMILIES", {"wrong": wrong, "broken": lambda a: a @ a})
    assert doctor._main(gpu) == 1
    text = capsys.readouterr().out
    assert "wrong: FAILED: the result is off by 1" in text and "broken: FAILED: ValueError" in text
