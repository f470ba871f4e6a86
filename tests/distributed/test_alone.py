import pytest

import nuvec as mx


def test_a_program_without_a_launcher_is_a_group_of_one():
    group = mx.distributed.init()
    assert (group.rank(), group.size()) == (0, 1)
    for name in ("all_sum", "all_max", "all_min", "all_gather", "sum_scatter"):
        collective = getattr(mx.distributed, name)
        assert collective(mx.array([[1, 2]]), group=group).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda d: d.send(mx.ones(1), 1), ValueError),
        (lambda d: d.recv_like(mx.ones(1), 1), ValueError),
        (lambda d: d.init(backend="pigeon"), ValueError),
        (lambda d: d.init(strict=True), RuntimeError),
        (lambda d: d.init().split(0), RuntimeError),
    ],
)
def test_what_needs_other_processes_raises(call, error):
    with pytest.raises(error, match="group of one|backend"):
        call(mx.distributed)
