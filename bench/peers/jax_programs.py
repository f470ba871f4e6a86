"""The programs of `nuvec.bench.programs` that have loops, in JAX, as a user would write them.

Each takes its inputs. It gives a step from a state and further arguments to the next state and the
results, then the first state, and those arguments.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax import numpy as jnp

from nuvec.bench.programs import inputs

Arrays = dict[str, Any]
Work = tuple[Callable[..., tuple[Any, Arrays]], Any, tuple[Any, ...]]


def neural_ode(weights: Arrays, start: Any, end: Any, steps: int) -> Work:
    def loss(w: Arrays, start: Any, end: Any) -> Any:
        def slope(y: Any) -> Any:
            h = jnp.tanh(y @ w["first.weight"].T + w["first.bias"])
            h = jnp.tanh(h @ w["second.weight"].T + w["second.bias"])
            return h @ w["head.weight"].T + w["head.bias"]

        def runge_kutta(y: Any, _: None) -> tuple[Any, None]:
            dt = inputs.DURATION / steps
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return jnp.mean((lax.scan(runge_kutta, start, length=steps)[0] - end) ** 2)

    def step(state: None, *given: Any) -> tuple[None, Arrays]:
        value, gradients = jax.value_and_grad(loss)(*given)
        return None, {"loss": value, **gradients}

    return step, None, (weights, start, end)


def lstm(weights: Arrays, x: Any, targets: Any) -> Work:
    def loss(w: Arrays, x: Any, targets: Any) -> Any:
        def advance(state: tuple[Any, Any], given: Any) -> tuple[Any, Any]:
            admit, keep, new, show = jnp.split(given + state[0] @ w["lstm.Wh"].T, 4, -1)
            cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden

        first, given = jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1) @ w["lstm.Wx"].T + w["lstm.bias"]
        states = lax.scan(advance, (first, first), given)[1].swapaxes(0, 1)
        return jnp.mean((states - targets).astype("float32") ** 2)

    def step(state: tuple[Any, ...], x: Any, targets: Any) -> tuple[Any, Arrays]:
        w, m, v, count = state
        value, g = jax.value_and_grad(loss)(w, x, targets)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)

        def adamw(w: Any, m: Any, v: Any) -> Any:
            direction = m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
            return w - inputs.RATE * (direction + 0.01 * w)

        w = jax.tree.map(adamw, w, m, v)
        return (w, m, v, count + 1), {"loss": value, **w, **{f"{name}.m": m[name] for name in m}}

    zeros = jax.tree.map(jnp.zeros_like, weights)
    return step, (weights, zeros, zeros, jnp.array(1)), (x, targets)


def hmc(x: Any, labels: Any, leaps: int, *chains: Any) -> Work:
    dt = inputs.LEAP / len(x) ** 0.5

    def energy(w: Any) -> Any:
        logits = x @ w
        return jnp.sum(jnp.logaddexp(0, logits) - labels * logits) + jnp.sum(w * w) / 2

    def leap(state: tuple[Any, Any], _: None) -> tuple[Any, None]:
        w, p = state
        w = w + dt / 2 * p
        p = p - dt * jax.grad(energy)(w)
        return (w + dt / 2 * p, p), None

    def draw(w: Any, given: tuple[Any, Any]) -> tuple[Any, Any]:
        p, uniform = given
        (new, q), _ = lax.scan(leap, (w, p), length=leaps)
        accepted = jnp.log(uniform) < energy(w) - energy(new) + jnp.sum(p * p - q * q) / 2
        w = jnp.where(accepted, new, w)
        return w, (w, accepted)

    def step(state: None, *chains: Any) -> tuple[None, Arrays]:
        draws, accepted = jax.vmap(lambda w, *given: lax.scan(draw, w, given)[1])(*chains)
        found = {"mean": draws.mean((0, 1)), "std": draws.std((0, 1)), "accepted": accepted.mean()}
        return None, found

    return step, None, chains
