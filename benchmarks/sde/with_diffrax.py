"""All paths as one flat state, with fixed steps and increments drawn directly, which spares the Brownian tree."""

from __future__ import annotations

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import lineax

from ..harness.jax_forms import sampled_forms
from ..harness.suite import Forms
from .problem import START, Diffusion


def forms(case: Diffusion) -> Forms:
    adjoints = {"forward": diffrax.ForwardMode(), "reverse": diffrax.RecursiveCheckpointAdjoint(case.steps)}

    def loss(paths: int, mode: str, p: dict[str, Any], key: Any) -> Any:
        size = case.states * paths

        def increment(t0: Any, t1: Any) -> Any:
            step = jnp.round(t0 * case.steps).astype(int)
            return jax.random.normal(jax.random.fold_in(key, step), (size,)) * case.steps**-0.5

        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, p: case.drift(jnp, p["a"], x.reshape(case.states, paths)).ravel()),
            diffrax.ControlTerm(lambda t, x, p: lineax.DiagonalLinearOperator(jnp.full(size, p["s"])), increment),
        )
        options = {"adjoint": adjoints[mode], "max_steps": case.steps, "throw": False}
        start = jnp.full(size, START)
        solution = diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, 1 / case.steps, start, p, **options)
        return jnp.sum(solution.ys**2) / paths

    return sampled_forms({"Euler": loss}, case.params(), case.paths, (80_000,))
