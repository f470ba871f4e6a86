import json
import time

import pytest

import nuvec as mx
from nuvec import profile
from tests.helpers import run_script, sample


def test_rows_count_calls_bytes_and_time_of_what_ran_inside(device, tmp_path):
    a, table = sample(4096), sample((100, 8))
    mx.eval(a + a, table[mx.array([1, 2])])
    profile.reset()
    start = time.perf_counter()
    with profile.recording():
        for _ in range(3):
            mx.async_eval(a + a)
        mx.eval(table[mx.array([1, 2])])
    mx.eval(a + a)
    added, gathered = sorted(profile.report(), key=lambda row: row.kernel)
    assert added.kernel.startswith("nuvec_binary_add_float32") and "gather" in gathered.kernel
    assert (added.device, added.calls, added.bytes) == (device.type.name, 3, 3 * 2 * a.nbytes)
    assert gathered.bytes == 2 * 2 * 8 * 4 + 2 * 4
    assert 0 < added.seconds + gathered.seconds < time.perf_counter() - start
    assert added.kernel in str(profile.report()) and "GB/s" in str(profile.report())

    profile.save(tmp_path / "trace.json")
    track, *events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (track["ph"], [event["ph"] for event in events]) == ("M", ["X"] * 4)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    profile.reset()
    assert profile.report() == []


def test_a_hosted_decomposition_shows_on_the_cpu(device):
    profile.reset()
    with profile.recording():
        mx.eval(mx.linalg.pinv(sample((2, 2))))
    assert [(row.kernel, row.device) for row in profile.report()] == [
        ("nuvec_lapack_pinv_float32", "cpu")
    ]


def test_the_variable_prints_the_report_at_exit():
    done = run_script("import nuvec as mx; mx.eval(mx.exp(mx.array([1.0])))", NUVEC_PROFILE="1")
    assert "nuvec_unary_exp_float32" in done.stderr
    *rows, total, elapsed = (float(line.split()[0]) for line in done.stderr.splitlines()[1:])
    assert total == pytest.approx(sum(rows), abs=0.001 * len(rows)) and total < elapsed


def test_a_capture_is_a_trace(tmp_path):
    mx.metal.start_capture(str(tmp_path / "capture"))
    mx.eval(mx.exp(sample(2)))
    mx.metal.stop_capture()
    assert "unary_exp" in (tmp_path / "capture").read_text()
