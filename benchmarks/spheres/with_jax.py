"""A scan with the paths on the last axis, whose step takes the tangent part and rescales to the radius."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ..harness.jax_forms import sampled_forms
from ..harness.suite import Forms
from .problem import Sphere


def forms(case: Sphere) -> Forms:
    def loss(is_drawn_before: bool, paths: int, mode: str, p: dict[str, Any], key: Any) -> Any:
        shape, dt, radius = (case.states, paths), 1 / case.steps, p["radius"]

        def step(x: Any, given: Any) -> tuple[Any, None]:
            v = p["s"] * dt**0.5 * (given if is_drawn_before else jax.random.normal(given, shape))
            v = v + p["field"][:, None] * dt if "field" in p else v
            y = x + v - x * (jnp.sum(x * v, 0) / radius**2)
            return y * (radius * jax.lax.rsqrt(jnp.sum(y * y, 0))), None

        given = jax.random.normal(key, (case.steps, *shape)) if is_drawn_before else jax.random.split(key, case.steps)
        return jnp.mean(jax.lax.scan(step, jnp.zeros(shape).at[0].set(radius), given)[0][0])

    losses = {"noise in the scan": functools.partial(loss, False), "noise before": functools.partial(loss, True)}
    return sampled_forms(losses, case.params(), case.paths, (2000, 80_000))
