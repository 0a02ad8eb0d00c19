"""Scans over padded sentences, with the input products outside them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...cells.with_jax import lstm as cell
from ...harness.jax_forms import jitted
from ...harness.suite import Form, Forms
from .problem import Sentences, Text, mirrored


def scanned(unroll: int, W: Any, x: Any, start: Any) -> Any:
    def step(state: Any, own: Any) -> Any:
        state = cell({}, lambda _, h: h @ W, own, *state)
        return state, state[0]

    return jax.lax.scan(step, (start, jnp.zeros_like(start)), x, unroll=unroll)[1]


def hoisted(unroll: int, W: Any, x: Any, start: Any) -> Any:
    """With the gradient of W as one product after the scan, where `jax.grad` adds one at every step."""

    def forward(W: Any, x: Any, start: Any) -> Any:
        h, pullback = jax.vjp(functools.partial(scanned, unroll, W), x, start)
        return h, (pullback, jnp.concatenate([start[None], h[:-1]]))

    def backward(kept: Any, cotangent: Any) -> Any:
        pullback, before = kept
        d_x, d_start = pullback(cotangent)
        return jnp.einsum("tbi,tbo->io", before, d_x), d_x, d_start

    run = jax.custom_vjp(functools.partial(scanned, unroll))
    run.defvjp(forward, backward)
    return run(W, x, start)


class Scans:
    """The weights are laid out (inputs, outputs), as in Flax."""

    xp = jnp

    def __init__(self, p: dict[str, Any], scan: Callable[..., Any]) -> None:
        self.p, self.scan = p, scan

    def rows(self, table: Any, places: Any) -> Any:
        return table.at[places].get(mode="promise_in_bounds")

    def lstm(self, name: str, x: Any, text: Text, start: Any = None) -> Any:
        U, W, B = (self.p[f"{name}.{part}"] for part in "UWB")
        return self.scan(W, x @ U + B, jnp.zeros((x.shape[1], len(W))) if start is None else start)

    def bidirectional(self, names: tuple[str, str], x: Any, text: Text) -> Any:
        back = self.lstm(names[1], mirrored(self, x, text), text)
        return jnp.concatenate([self.lstm(names[0], x, text), mirrored(self, back, text)], -1)

    def attend(self, query: Any, memory: Any, mask: Any) -> Any:
        return jax.nn.softmax(query @ memory.mT + mask) @ memory

    def cross_entropy(self, scores: Any, labels: Any) -> Any:
        return (jax.nn.logsumexp(scores, -1) - jnp.take_along_axis(scores, labels[:, None], -1)[:, 0]).sum()


def turned(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: array.T.copy() if "." in name else array for name, array in arrays.items()}


def forms(case: Sentences) -> Forms:
    def build(way: Callable[..., Any], unroll: int) -> Form:
        def loss(p: dict[str, Any], *texts: Text) -> Any:
            return case.loss(Scans(p, functools.partial(way, unroll)), p, *texts)

        arguments = turned(case.params()), *case.texts()
        return jitted(jax.value_and_grad(loss), *arguments, answer=lambda got: {"loss": got[0]} | turned(got[1]))

    ways = {"scan": scanned, "scan, weight gradient hoisted": hoisted}
    choices = itertools.product(ways, (1, 4))
    return {f"{name}, unroll {n}": functools.partial(build, ways[name], n) for name, n in choices}
