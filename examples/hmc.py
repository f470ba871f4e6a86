"""Fit a Bayesian logistic regression by Hamiltonian Monte Carlo.

The data are the 569 biopsies of the Wisconsin diagnostic breast cancer set, from scikit-learn.
"""

import functools
import time
from collections.abc import Callable

import checkpoint
import numpy as np
from sklearn.datasets import load_breast_cancer

import nuvec as mx

Energy = Callable[[mx.array], mx.array]
Pair = tuple[mx.array, mx.array]

WARM_UP, LEAPS, ACCEPTANCE = 200, 20, 0.8


def propose(energy: Energy, w: mx.array, dt: mx.array, key: mx.array) -> Pair:
    """Where leapfrog steps take `w` with a drawn momentum, and the chance to accept that."""

    def leap(state: Pair, _: None) -> tuple[Pair, None]:
        middle = state[0] + dt / 2 * state[1]
        momentum = state[1] - dt * mx.grad(energy)(middle)
        return (middle + dt / 2 * momentum, momentum), None

    first = mx.random.normal(w.shape, key=key)
    (new, last), _ = mx.scan(leap, (w, first), length=LEAPS)
    gain = energy(w) - energy(new) + mx.sum(first**2 - last**2) / 2
    # A path that diverges gives NaN.
    return new, mx.nan_to_num(mx.exp(mx.minimum(gain, 0)))


def chain(energy: Energy, draws: int, start: mx.array, key: mx.array) -> Pair:
    """Draws from the density exp(-energy), and their chances. A warm-up tunes the step size."""

    def draw(state: Pair, given: Pair) -> tuple[Pair, Pair]:
        (w, dt), (key, rate) = state, given
        keys = mx.random.split(key, 3)
        # Paths of one length could return to where they began.
        new, chance = propose(energy, w, dt * mx.random.uniform(0.5, 1, key=keys[0]), keys[1])
        w = mx.where(mx.random.uniform(key=keys[2]) < chance, new, w)
        return (w, dt * mx.exp(rate * (chance - ACCEPTANCE))), (w, chance)

    rates = mx.pad(mx.rsqrt(mx.arange(WARM_UP) + 1.0), (0, draws))
    _, (found, chances) = mx.scan(draw, (start, 0.05), (mx.random.split(key, len(rates)), rates))
    return found[WARM_UP:], chances[WARM_UP:]


def sample(energy: Energy, size: int, chains: int, draws: int, key: mx.array) -> Pair:
    """Draws of shape (chains, draws, size), and their chances."""
    keys = mx.random.split(key, chains + 1)
    starts = mx.random.normal((chains, size), key=keys[0])
    return mx.vmap(functools.partial(chain, energy, draws))(starts, keys[1:])


def r_hat(draws: mx.array) -> mx.array:
    """Gelman and Rubin's statistic over halves of the chains. It nears 1 as they agree."""
    chains, length = len(draws), draws.shape[1] // 2
    halves = draws[:, : 2 * length].reshape(2 * chains, length, -1)
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    return mx.sqrt((length - 1) / length + between / within)


def regression(x: mx.array, labels: mx.array) -> Energy:
    """The negative log posterior, under a standard normal prior."""

    def energy(w: mx.array) -> mx.array:
        logits = x @ w
        return mx.sum(mx.logaddexp(0, logits) - labels * logits) + mx.sum(w * w) / 2

    return energy


def biopsies() -> tuple[list[str], Pair, Pair]:
    """The features' names; features and whether they are malignant, to fit and to test."""
    data = load_breast_cancer()
    held = np.arange(len(data.data)) % 5 == 0
    scaled = (data.data - data.data[~held].mean(0)) / data.data[~held].std(0)
    x, labels = np.column_stack([np.ones(len(scaled)), scaled]), data.target == 0
    fitted, tested = ((mx.array(x[rows]), mx.array(labels[rows])) for rows in (~held, held))
    return ["intercept", *data.feature_names], fitted, tested


def main() -> None:
    parser = checkpoint.parser(__doc__)
    add = parser.add_argument
    add("--chains", type=checkpoint.positive, default=16, help="how many run side by side")
    add("--draws", type=checkpoint.positive, default=500, help="per chain, after its warm-up")
    add("--seed", type=int, default=0, help="of the random numbers")
    options = parser.parse_args()
    if options.draws < 4:
        parser.error("--draws must be at least 4, to compare the halves of a chain")

    with checkpoint.command(options.device):
        names, fitted, (x, labels) = biopsies()
        start, key = time.perf_counter(), mx.random.key(options.seed)
        draws, chances = sample(regression(*fitted), len(names), options.chains, options.draws, key)
        mx.eval(draws, chances)
        seconds = time.perf_counter() - start
        checkpoint.progress(f"Sampled on the {checkpoint.device_name()} in {seconds:.1f} s")
        print(f"{'':24}{'mean':>7}{'std':>7}{'R-hat':>7}")
        for name, *row in zip(
            names, draws.mean((0, 1)), draws.std((0, 1)), r_hat(draws), strict=True
        ):
            print(f"{name:24}" + "".join(f"{value:7.2f}" for value in row))
        right = (mx.sigmoid(draws @ x.T).mean((0, 1)) > 0.5) == labels
        print(
            f"Accepted {chances.mean():.0%}. Right on {right.sum()} of {len(x)} held-out biopsies."
        )


if __name__ == "__main__":
    main()
