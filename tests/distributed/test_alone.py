import sys

import pytest

import nuvec as mx
from tests.helpers import run_script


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


def test_a_launched_program_without_mpi4py_says_what_to_install():
    script = "import sys, nuvec; sys.modules['mpi4py'] = None; nuvec.distributed.init()"
    assert "pip install mpi4py" in run_script(script, check=False, OMPI_COMM_WORLD_SIZE="2").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="The software GPUs run on Linux.")
def test_a_ranks_default_gpu_is_that_of_its_local_rank():
    script = """
        import nuvec as mx
        from nuvec.core import device
        from tests.software import cuda

        def one_of_three(index):
            if index >= 3:
                raise RuntimeError("There are three.")
            return cuda.backend(index, cuda.driver())

        device.openers[mx.gpu] = one_of_three
        print(mx.default_device(), mx.default_device() == mx.gpu, mx.new_stream(mx.gpu).device)
    """
    done = run_script(script, OMPI_COMM_WORLD_SIZE="8", OMPI_COMM_WORLD_LOCAL_RANK="4")
    assert done.stdout == "Device(gpu, 1) True Device(gpu, 1)\n"
