import pytest

from nuvec.base import config
from tests.helpers import run_script


@pytest.mark.parametrize("files, cores", [
    ({"cpu.max": "250000 100000"}, 3), ({"cpu.max": "max 100000"}, None), ({}, None),
    ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
])  # fmt: skip
def test_the_cgroup_quota_limits_the_threads(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert config.cgroup_cores(tmp_path) == cores


@pytest.mark.parametrize("name", ["NUVEC_DEVICE", "NUVEC_CPU_LEVEL", "NUVEC_NUM_THREADS"])
def test_a_bad_variable_is_named(name):
    done = run_script("import nuvec; nuvec.ones(1)", check=False, **{name: "lots"})
    assert done.returncode == 1
    assert f"{name}=lots" in done.stderr
