"""Scans with the paths on the last axis. Chunks of paths stay in the cache, and reverse mode computes them again."""

from __future__ import annotations

import functools
import itertools
import math
import types
from typing import Any

import jax
import jax.numpy as jnp

from ...harness.jax_forms import GENERATORS, MODES, jitted
from ...harness.suite import Form, Forms
from .problem import Calibration

LIBRARY = types.SimpleNamespace(sqrt=jnp.sqrt, relu=jax.nn.relu)


def forms(case: Calibration) -> Forms:
    (strikes, market), dt = case.quotes(), 1 / (case.maturities * case.substeps)

    def prices(paths: int, params: dict[str, Any], key: Any) -> Any:
        p = case.named(params["p"])

        def substep(state: Any, noise: Any) -> Any:
            dx, dv = case.increments(LIBRARY, p, state[1], dt, *noise)
            return (state[0] + dx, state[1] + dv), None

        def step(state: Any, own: Any) -> Any:
            state, _ = jax.lax.scan(substep, state, dt**0.5 * jax.random.normal(own, (case.substeps, 2, paths)))
            return state, jax.nn.relu(jnp.exp(state[0]) - strikes[:, None]).mean(1)

        start = jnp.zeros(paths), jnp.full(paths, p["v0"])
        return jax.lax.scan(step, start, jax.random.split(key, case.maturities))[1]

    def loss(chunk: int, p: dict[str, Any], key: Any) -> Any:
        if chunk == case.paths:
            return jnp.sum((prices(chunk, p, key) - market) ** 2)
        part = functools.partial(jax.checkpoint(functools.partial(prices, chunk)), p)
        return jnp.sum((jax.lax.map(part, jax.random.split(key, case.paths // chunk)).mean(0) - market) ** 2)

    def build(mode: str, generator: str, chunk: int) -> Form:
        return jitted(MODES[mode](functools.partial(loss, chunk)), case.params(), jax.random.key(0, impl=generator))

    choices = itertools.product(MODES, GENERATORS, sorted({math.gcd(case.paths, 2000), case.paths}))
    return {"{}, {}, chunks of {}".format(*choice): functools.partial(build, *choice) for choice in choices}
