"""The same programs in JAX. Equal layers run under one `scan`, which compiles faster than a loop in Python."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, nn

from .problem import MODES, STATES, STEPS, TAPS, Wait, answer


def over_examples(loss: Any) -> Any:
    def total(p: Any, count: int, **inputs: Any) -> Any:
        return jax.vmap(functools.partial(loss, p, count))(**inputs).sum()

    return total


def logistic(p: Any, _: int, x: Any, y: Any) -> Any:
    return nn.softplus(-y * (x @ p["w"] + p["b"])).sum()


@over_examples
def garch(p: Any, _: int, y: Any) -> Any:
    def step(h: Any, square: Any) -> Any:
        return jnp.exp(p["omega"]) + nn.sigmoid(p["alpha"]) * square + nn.sigmoid(p["beta"]) * h, h

    squares = (y - p["mu"]) ** 2
    h = lax.scan(step, 1.0, squares)[1]
    return jnp.sum(jnp.log(h) + squares / h)


@over_examples
def kalman(p: Any, _: int, y: Any) -> Any:
    A, C = p["A"], p["C"]

    def step(state: Any, seen: Any) -> Any:
        m, P = state
        v, S = seen - C @ m, C @ P @ C.T + jnp.diag(jnp.exp(p["r"]))
        gain = jnp.linalg.solve(S, C @ P).T
        following = A @ (m + gain @ v), A @ (P - gain @ C @ P) @ A.T + jnp.diag(jnp.exp(p["q"]))
        return following, jnp.linalg.slogdet(S)[1] + v @ jnp.linalg.solve(S, v)

    return lax.scan(step, (jnp.zeros(STATES), jnp.eye(STATES)), y)[1].sum()


@over_examples
def words(p: Any, _: int, word: Any, following: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        return (jnp.tanh(x + p["W"] @ h + p["b"]),) * 2

    h = lax.scan(step, jnp.zeros_like(p["b"]), p["E"][word])[1]
    return -jnp.take_along_axis(nn.log_softmax(h @ p["V"].T), following[:, None], 1).sum()


@over_examples
def autoencoder(p: Any, _: int, v: Any, noise: Any) -> Any:
    mean, log_std = jnp.split(p["M"] @ jnp.tanh(p["A"] @ v), 2)
    z = mean + jnp.exp(log_std) * noise[0]
    divergence = jnp.sum(mean**2 + jnp.exp(2 * log_std) - 1 - 2 * log_std) / 2
    return divergence + jnp.sum((p["F"] @ jnp.tanh(p["G"] @ z) - v) ** 2)


def diffusion(p: Any, _: int, noise: Any) -> Any:
    def step(x: Any, z: Any) -> Any:
        return x + (p["a"] * x - x**3) / STEPS + p["s"] * z / STEPS**0.5, None

    return jnp.mean(lax.scan(step, jnp.ones(noise.shape[1]), noise[0].T)[0] ** 2)


@over_examples
def attention(p: Any, _: int, x: Any, y: Any) -> Any:
    query, key, value = jnp.einsum("pnkd,td->ptnk", p["W"], x)
    weights = nn.softmax(jnp.where(jnp.tri(STEPS, dtype=bool), jnp.einsum("snk,tnk->nst", query, key), -jnp.inf))
    return jnp.sum((jnp.einsum("nst,tnk->snk", weights, value).reshape(y.shape) @ p["V"].T - y) ** 2)


def stack_of(layer: Any) -> Any:
    @over_examples
    def loss(p: Any, depth: int, x: Any, y: Any) -> Any:
        names = dict.fromkeys(key.rpartition(".")[2] for key in p)  # A set's order would defeat the persistent cache.
        stacked = {name: jnp.stack([p[f"layers.{k}.{name}"] for k in range(depth)]) for name in names}
        return jnp.sum((lax.scan(lambda features, own: (layer(own, features), None), x, stacked)[0] - y) ** 2)

    return loss


@stack_of
def lstm(p: Any, x: Any) -> Any:
    def step(state: Any, driven: Any) -> Any:
        i, f, g, o = jnp.split(driven + p["W"] @ state[0], 4)
        c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (jnp.zeros_like(x[0]),) * 2, x @ p["U"].T + p["B"])[1]


@stack_of
def mamba(p: Any, x: Any) -> Any:
    def advance(h: Any, now: Any) -> Any:
        step, u, B, C = now
        h = jnp.exp(-step * jnp.exp(p["log_rate"])) * h + jnp.outer(B, step * u)
        return h, C @ h

    wide, gate = jnp.split(p["gain"] * x / jnp.sqrt(jnp.mean(x**2, 1, keepdims=True) + 1e-5) @ p["widen"].T, 2, 1)
    u = nn.silu(sum(p["taps"][k] * jnp.pad(wide, ((k, 0), (0, 0)))[:STEPS] for k in range(TAPS)))
    B, C, low = jnp.split(u @ p["select"].T, [MODES, 2 * MODES], 1)
    steps = nn.softplus(low @ p["pace"].T + p["offset"])
    read = lax.scan(advance, jnp.zeros_like(p["log_rate"]), (steps, u, B, C))[1]
    return x + ((read + p["skip"] * u) * nn.silu(gate)) @ p["narrow"].T


def terms(p: Any, count: int, y: Any) -> Any:
    return jnp.sum(sum(jnp.sin(p["a"] * y + k) for k in range(count)))


def gradient(case: Wait) -> tuple[Any, Any]:
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    return jax.jit(jax.value_and_grad(globals()[case.model]), static_argnums=1)(
        case.params(), case.count, **case.inputs()
    )


if __name__ == "__main__":
    answer(gradient)
