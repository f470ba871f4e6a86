"""What each rank checks under mpirun: python -m tests.distributed.ranks CHECK..."""

import os
import signal
import sys
import time

import numpy as np
import pytest

import nuvec as mx
from nuvec import distributed as d
from nuvec import nn, optimizers
from nuvec.core.dtype import BY_NAME
from nuvec.distributed import mpi
from nuvec.nn.distributed import clip_grad_norm_sharded, shard_inplace, shard_linear
from nuvec.utils import tree_flatten
from tests import devices
from tests.helpers import assert_close, laid_out, sample, values, wide

if name := os.environ.get("NUVEC_TEST_DEVICE"):
    mx.set_default_device(devices.find(name))
if os.environ.get("NUVEC_TEST_APART"):
    os.environ["NCCL_HOSTID"] = f"rank-{os.environ['OMPI_COMM_WORLD_RANK']}"
WORLD = d.init(strict=True, backend=os.environ.get("NUVEC_TEST_BACKEND", "any"))
RANK, SIZE = WORLD.rank(), WORLD.size()


def each_dtype():
    for dtype in BY_NAME.values():
        every = [laid_out((2 * SIZE, 5), "transposed", dtype, seed) for seed in range(SIZE)]
        x, known = every[RANK], np.stack([values(a) for a in every])
        total = known.any(0) if dtype is mx.bool_ else known.sum(0, known.dtype)
        assert_close(d.all_sum(x), total, dtype=dtype)
        assert_close(d.sum_scatter(x), total[2 * RANK : 2 * RANK + 2], dtype=dtype)
        assert_close(d.all_max(x), known.max(0), 0, dtype)
        assert_close(d.all_min(x), known.min(0), 0, dtype)
        assert_close(d.all_gather(x), np.concatenate(known), 0, dtype)
        if SIZE > 1 and RANK < 2:
            moved = d.recv_like(x, 0) if RANK else d.send(x, 1)
            assert_close(moved, known[0], 0, dtype)


def edges():
    assert d.all_gather(mx.array(RANK)).tolist() == list(range(SIZE))
    assert d.all_sum(mx.zeros((0, 3))).tolist() == []
    assert d.all_sum(mx.full(40, 200, mx.uint8)).tolist() == [200 * SIZE % 256] * 40
    for extreme in (d.all_max, d.all_min):
        assert mx.isnan(extreme(mx.where(mx.arange(SIZE) == RANK, mx.nan, 1.0))).all()


def bad_arguments():
    for call, told in (
        (lambda: d.send(mx.ones(1), RANK), "not another rank"),
        (lambda: d.recv((1,), mx.float32, SIZE), "not another rank"),
        (lambda: d.sum_scatter(mx.ones(SIZE + 1)), "cannot share the first axis"),
        (lambda: nn.AllToShardedLinear(4, SIZE + 1), "cannot share"),
        (lambda: shard_linear(nn.Linear(4, SIZE), "all-to-sharded", segments=SIZE), "cannot share"),
    ):
        with pytest.raises(ValueError, match=told):
            call()
    with pytest.raises(RuntimeError, match=r"of float32 \(\d,\), but rank \d is at all_sum"):
        mx.eval(d.all_sum(mx.ones(RANK + 1), stream=mx.cpu))


def disagreements():
    """After each of these the group goes on."""
    x = mx.ones((2, 3))
    for differing, told in (
        (lambda: d.all_sum(x.T if RANK else x), r"\(3, 2\)"),
        (lambda: d.all_sum(x[:RANK]), r"\(0, 3\)"),
        (lambda: (d.all_sum if RANK else d.all_max)(x), "all_max"),
        (lambda: d.all_sum(x.astype(mx.int32) if RANK else x), "int32"),
        (lambda: d.all_sum(mx.linalg.cholesky(mx.eye(2) * (RANK - 0.5))), "positive definite"),
        (lambda: d.all_sum(x[mx.array([2 * RANK])]), "out of range"),
    ):
        result = differing()
        for waited in (result, result + 1 if result.size else result):
            with pytest.raises((RuntimeError, IndexError), match=told):
                mx.eval(waited)
        assert d.all_sum(mx.array(1)).item() == SIZE


def different_steps():
    """Only one rank evaluates the first result of a transform."""
    for function in (mx.compile(d.all_sum), lambda x: mx.jvp(d.all_sum, [x], [x])[0][0]):
        first, second = function(mx.ones(1)), function(mx.ones(1))
        with pytest.raises(RuntimeError, match="number"):
            mx.eval(second if RANK else first)


def many_sends_first():
    sent = [d.send(mx.full(1 << 16, i), 1 - RANK) for i in range(9)]
    got = [d.recv((1 << 16,), mx.int32, 1 - RANK) for _ in range(9)]
    mx.eval(sent, got)
    assert [a[-1].item() for a in got] == list(range(9))


def interrupted_and_resumed():
    result = d.all_sum(mx.ones(1))
    if RANK:
        time.sleep(1)
    else:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.4)
        with pytest.raises(KeyboardInterrupt):
            mx.eval(result)
    assert result.item() == SIZE


def _stuck(operation):
    for step in (operation, lambda: d.all_sum(mx.ones(1))):
        with pytest.raises(RuntimeError, match=f"Rank {RANK} is at .* but rank"):
            mx.eval(step())


def all_receive():
    _stuck(lambda: d.recv((1,), mx.float32, (RANK + 1) % SIZE))


def all_send():
    _stuck(lambda: d.send(mx.ones(1), (RANK + 1) % SIZE))


def a_receive_against_a_sum():
    _stuck(lambda: d.all_sum(mx.ones(1)) if RANK else d.recv((1,), mx.float32, 1))


def different_groups():
    other = WORLD.split(0)
    _stuck(lambda: d.all_sum(mx.ones(1), group=other if RANK else WORLD))


def in_pieces():
    usual, mpi.PIECE = mpi.PIECE, 7
    each_dtype()
    mx.synchronize()
    mpi.PIECE = usual


def order():
    """Each rank asks for the results in another order, and one drops the first."""
    results = [d.all_sum(mx.full(3, 10**i * (RANK + 1))) for i in range(3)]
    for i in (0, 1, 2) if RANK else (2, 1):
        assert results[i].tolist() == [10**i * SIZE * (SIZE + 1) // 2] * 3


def ring():
    x = mx.full(1 << 20, RANK)
    d.send(x, (RANK + 1) % SIZE)
    assert (d.recv_like(x, (RANK - 1) % SIZE) == (RANK - 1) % SIZE).all()


def split():
    part = WORLD.split(RANK % 2, SIZE - RANK)
    members = [rank for rank in reversed(range(SIZE)) if rank % 2 == RANK % 2]
    assert (part.rank(), part.size()) == (members.index(RANK), len(members))
    assert d.all_gather(mx.array([RANK]), group=part).tolist() == members


def transforms():
    x, total = mx.full(SIZE, RANK + 1.0), SIZE * (SIZE + 1) / 2
    numbers = np.arange(SIZE * SIZE, dtype=np.float32)
    weighed = mx.grad(lambda x: (d.all_gather(x) * numbers).sum())
    assert_close(mx.grad(lambda x: d.all_sum(x).square().sum())(x), [2 * total] * SIZE)
    assert_close(weighed(x), numbers.reshape(SIZE, -1)[RANK])
    assert_close(mx.grad(lambda x: d.sum_scatter(x)[0] * RANK)(x), numbers[:SIZE])
    assert_close(mx.grad(lambda x: d.all_max(x).sum())(x), [RANK == SIZE - 1] * SIZE)
    assert_close(mx.jvp(d.all_sum, [x], [x])[1][0], [total] * SIZE)
    assert_close(mx.jvp(d.all_min, [x], [3 * x])[1][0], [3] * SIZE)
    gathered = mx.vmap(d.all_gather)(mx.array([[RANK], [-RANK]]))
    assert gathered.tolist() == [list(range(SIZE)), [-rank for rank in range(SIZE)]]
    step = mx.compile(lambda x: d.all_sum(2 * x) + 1)
    for scale in (1, 2):
        assert_close(step(x * scale), [2 * scale * total + 1] * SIZE)


def compiled_transfers():
    """Each call receives anew, and twice."""
    if RANK == 0:
        mx.eval([d.send(mx.array([n]), 1) for n in (1, 20, 300, 4000)])
    elif RANK == 1:
        take = mx.compile(lambda x: x + d.recv_like(x, 0) + d.recv_like(x, 0))
        assert [take(mx.array([0])).item() for _ in range(2)] == [21, 4300]


def gradients():
    def tree(rank):
        parts = [sample((n, 3), seed=n + rank) for n in (5, 1, 0, 9)]
        return {"a": parts, "b": sample((), mx.bfloat16, rank)}

    every = [[wide(a) for _, a in tree_flatten(tree(rank))] for rank in range(SIZE)]
    for limit in (0, 64, 1 << 20):
        means = tree_flatten(nn.average_gradients(tree(RANK), all_reduce_size=limit))
        for (_, got), expected in zip(means, zip(*every, strict=True), strict=True):
            assert_close(got, np.mean(expected, 0))
    _, norm = clip_grad_norm_sharded({"a": mx.full(4, 0.5)}, 1.0)
    assert_close(norm, SIZE**0.5)


def sharded_layers():
    mx.random.seed(0)
    x, width = sample((3, 64)), 64 * SIZE
    for quantized in (False, True):
        layers = [nn.Linear(64, width), nn.Linear(width, 5)]
        layers = [layer.to_quantized() for layer in layers] if quantized else layers
        dense = [
            wide(mx.dequantize(a.weight, a.scales, a.biases) if quantized else a.weight)
            for a in layers
        ]
        first, second = map(shard_linear, layers, ("all-to-sharded", "sharded-to-all"))
        inner = np.tanh(wide(x) @ dense[0].T + wide(layers[0].bias))
        (y,), (g,) = mx.vjp(nn.Sequential(first, mx.tanh, second), [x], [mx.ones((3, 5))])
        assert_close(y, inner @ dense[1].T + wide(layers[1].bias), 64)
        assert_close(g, (dense[1].sum(0) * (1 - inner**2)) @ dense[0], 64)
        assert SIZE == 1 or bool(first.trainable_parameters()) != quantized
    fused = nn.Linear(1, 3 * SIZE)
    fused.bias = mx.arange(3.0 * SIZE)
    shard_inplace(fused, "all-to-sharded", segments=3)
    assert fused.bias.tolist() == [RANK, SIZE + RANK, 2 * SIZE + RANK]


def fully_sharded():
    mx.random.seed(0)
    layer, every = nn.Linear(4, 2 * SIZE), [sample((3, 4), seed=seed) for seed in range(SIZE)]
    weight, bias, x = wide(layer.weight), wide(layer.bias), np.concatenate(list(map(wide, every)))
    model = nn.fully_shard(nn.Sequential(nn.fully_shard(layer)))
    loss = nn.value_and_grad(model, lambda x: model(x).square().sum() / 2)
    optimizers.SGD(0.1).update(model, loss(every[RANK])[1])
    expected = weight - 0.1 * (x @ weight.T + bias).T @ x / SIZE
    assert_close(layer.weight, expected[2 * RANK : 2 * RANK + 2], 16)


def beyond_two_gigabytes():
    size = 2**31 + 8
    x = mx.full(size // 4, RANK + 1, mx.int32)
    assert (d.all_sum(x) == SIZE * (SIZE + 1) // 2).all()
    d.send(x, 1) if RANK == 0 else None
    assert RANK != 1 or (d.recv_like(x, 0) == 1).all()
    gathered = d.all_gather(x[: size // 4 // SIZE]).reshape(SIZE, -1)
    assert (gathered == mx.arange(1, SIZE + 1)[:, None]).all()


if __name__ == "__main__":
    for check in sys.argv[1:]:
        globals()[check]()
    print(f"rank {RANK} of {SIZE} passed")
