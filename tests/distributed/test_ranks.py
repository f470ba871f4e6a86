"""Several processes on real MPI. `ranks.py` has what each of them checks."""

import importlib.util
import json
import os
import re
import shutil
import sys
import textwrap

import numpy as np
import pytest

import nuvec as mx
from tests import devices
from tests.helpers import ROOT, run, run_python

pytestmark = pytest.mark.outside
COLLECTIVES = ["each_dtype", "edges", "order", "transforms", "gradients"]
LAYERS = ["sharded_layers", "fully_sharded", "split"]
DISAGREEMENTS = ["disagreements", "different_steps", "interrupted_and_resumed"]
# A container's root user, on fewer cores than ranks.
PERMITTED = dict.fromkeys(
    ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_mpi_yield_when_idle"),
    "1",
) | {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def mpirun(count, *arguments, **options):
    if not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")):
        devices.lacking("MPI is not installed: apt install openmpi-bin; pip install '.[mpi]'")
    return run("mpirun", "-n", count, sys.executable, *arguments, **PERMITTED | options)


def checks(count, *names, **options):
    assert (
        mpirun(count, "-m", "tests.distributed.ranks", *names, **options).stdout.count("passed")
        == count
    )


@pytest.mark.parametrize("count", [2, 3])
def test_arrays_on_the_cpu(count):
    rest = ("bad_arguments", "in_pieces", "ring", "compiled_transfers", *DISAGREEMENTS)
    checks(count, *COLLECTIVES, *LAYERS, *rest, NUVEC_DEVICE="cpu")


def test_arrays_on_a_gpu_pass_through_the_host(gpu, request):
    name = request.node.callspec.params["gpu"]
    names = COLLECTIVES + LAYERS if name == "gpu" else ["order"]
    checks(2, *names, "ring", NUVEC_TEST_DEVICE=name, NUVEC_TEST_BACKEND="mpi")


def test_nccl_with_one_rank():
    devices.find("gpu")
    checks(1, *COLLECTIVES, *LAYERS, NUVEC_TEST_BACKEND="nccl")


def test_nccl_with_two_ranks():
    """Ranks that share a GPU pass for two machines, which NCCL links through the loopback."""
    devices.find("gpu")
    options = {"NUVEC_TEST_BACKEND": "nccl", "NUVEC_TEST_APART": "1", "NCCL_SOCKET_IFNAME": "lo"}
    names = *COLLECTIVES, *LAYERS, *DISAGREEMENTS, "compiled_transfers"
    checks(2, *names, "all_send", NCCL_IB_DISABLE="1", **options)
    checks(2, "a_receive_against_a_sum", NCCL_IB_DISABLE="1", **options)


@pytest.mark.parametrize("count, first", [(2, ["many_sends_first"]), (3, [])])
@pytest.mark.parametrize("name", ["all_receive", "a_receive_against_a_sum", "different_groups"])
def test_ranks_that_wait_for_each_other_raise(name, count, first):
    checks(count, *first, name, NUVEC_DEVICE="cpu", timeout=60)


@pytest.fixture
def two_machines(tmp_path):
    """Options for mpirun, which then reaches two network namespaces as it would hosts by ssh."""
    names = [f"nuvec{os.getpid()}{side}" for side in "ab"]
    if not shutil.which("ip") or run("ip", "netns", "add", names[0], check=False).returncode:
        pytest.skip("It needs iproute2, and the right to make network namespaces.")
    try:
        run("ip", "netns", "add", names[1])
        run(
            "ip",
            "-n",
            names[0],
            *f"link add name wire type veth peer name wire netns {names[1]}".split(),
        )
        for number, name in enumerate(names, 1):
            for command in (
                f"addr add 10.9.0.{number}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                run("ip", "-n", name, *command.split())
        agent = tmp_path / "agent"
        inside = f"ip netns exec {names[1]} unshare --uts"
        agent.write_text(f'#!/bin/sh\nshift\nexec {inside} sh -c "hostname far; $*"\n')
        agent.chmod(0o755)
        options = [
            "--host",
            "10.9.0.1,10.9.0.2",
            "--mca",
            "plm_rsh_agent",
            agent,
            "--mca",
            "btl",
            "self,tcp",
        ]
        yield ["ip", "netns", "exec", names[0], "mpirun", *options, "-n", 2, sys.executable]
    finally:
        for name in names:
            run("ip", "netns", "delete", name, check=False)


def test_two_machines_over_tcp_of_which_one_is_killed(two_machines):
    names = "each_dtype", "ring", *DISAGREEMENTS, "many_sends_first"
    options = PERMITTED | {"NUVEC_DEVICE": "cpu", "timeout": 90}
    done = run(*two_machines, "-m", "tests.distributed.ranks", *names, **options)
    assert done.stdout.count("passed") == 2
    script = """
        import os, signal, nuvec as mx, nuvec.distributed as d
        print(os.readlink("/proc/self/ns/net"), flush=True)
        if d.init().rank():
            signal.setitimer(signal.ITIMER_REAL, 1)  # which kills it
        while True:
            assert d.all_sum(mx.ones(1 << 22)).min().item() == 2
    """
    done = run(*two_machines, "-c", textwrap.dedent(script), check=False, **options)
    assert done.returncode and "AssertionError" not in done.stderr
    assert len(set(re.findall(r"net:\[\d+\]", done.stdout))) == 2


def test_more_than_two_gigabytes():
    checks(2, "beyond_two_gigabytes", NUVEC_DEVICE="cpu")


@pytest.mark.parametrize("waiting", ["d.all_sum(x)", "d.recv_like(x, 1)"])
@pytest.mark.parametrize("ending", ["raise KeyError('misfortune')", "sys.exit('misfortune')"])
def test_a_rank_that_fails_ends_the_job_with_its_message(ending, waiting):
    script = f"""
        import sys, nuvec as mx, nuvec.distributed as d
        x = mx.ones(3)
        if d.init().rank() == 1:
            {ending}
        mx.eval({waiting})
    """
    done = mpirun(2, "-c", textwrap.dedent(script), check=False, timeout=60)
    assert done.returncode and "misfortune" in done.stderr


def test_two_ranks_train_like_one_with_the_doubled_batch():
    command = ("examples/train.py", ROOT / "LICENSE", "--steps=30", "--report-every=1")
    runs = mpirun(2, *command, "--batch=8"), run_python(*command, "--batch=16")
    shared, alone = ([float(n) for n in re.findall(r"loss (\S+)", done.stdout)] for done in runs)
    assert len(alone) == 30 and alone[-1] < alone[0] / 2
    np.testing.assert_allclose(shared, alone, rtol=1e-5)


@pytest.mark.parametrize("options", [(), ("--bits=4",)])
def test_two_ranks_decode_the_tokens_of_one(tmp_path, options):
    import llama
    from checkpoint import Settings
    from tokenizers import Tokenizer, models, pre_tokenizers

    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(sizes | heads))
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(99)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    mx.random.seed(0)
    llama.Llama(Settings(tmp_path / "config.json")).save_weights(tmp_path / "model.safetensors")
    command = ("examples/generate.py", "--model", tmp_path, "--prompt=w3 w7", "--max-tokens=24")
    alone = run_python(*command, *options).stdout
    assert len(set(alone.split())) > 8 and mpirun(2, *command, *options).stdout == alone
