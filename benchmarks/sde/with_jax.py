"""A scan with the paths on the last axis, and the noise drawn at each step or all before."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ..harness.jax_forms import sampled_forms
from ..harness.suite import Forms
from .problem import START, Diffusion


def forms(case: Diffusion) -> Forms:
    def loss(is_drawn_before: bool, paths: int, mode: str, p: dict[str, Any], key: Any) -> Any:
        shape, dt = (case.states, paths), 1 / case.steps

        def step(x: Any, given: Any) -> tuple[Any, None]:
            noise = given if is_drawn_before else jax.random.normal(given, shape)
            return x + case.drift(jnp, p["a"], x) * dt + p["s"] * dt**0.5 * noise, None

        given = jax.random.normal(key, (case.steps, *shape)) if is_drawn_before else jax.random.split(key, case.steps)
        return jnp.sum(jax.lax.scan(step, jnp.full(shape, START), given)[0] ** 2) / paths

    losses = {"noise in the scan": functools.partial(loss, False), "noise before": functools.partial(loss, True)}
    return sampled_forms(losses, case.params(), case.paths, (2000, 80_000))
