from __future__ import annotations

import functools

import jax
import jax.numpy as jnp

from ...harness.jax_forms import jitted
from ...harness.suite import Form, Forms
from .problem import DISTANCES, Mixture


def forms(case: Mixture) -> Forms:
    def build(way: str) -> Form:
        solve = functools.partial(jax.scipy.linalg.solve_triangular, lower=True)
        loss = functools.partial(case.loss, jnp, solve, jax.nn.logsumexp, DISTANCES[way])
        return jitted(jax.value_and_grad(loss), case.params(), case.data())

    return {way: functools.partial(build, way) for way in DISTANCES}
