"""The slope in the kernel matrix K is written by hand, as (K⁻¹ - α αᵀ) / 2, which spares the factor's own adjoint."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from ...harness.jax_forms import jitted
from ...harness.suite import Form, Forms
from .problem import DISTANCES, Process


def by_two_solves(factor: Any) -> Any:
    return cho_solve((factor, True), jnp.eye(len(factor)))


def by_one_solve(factor: Any) -> Any:
    inverse = solve_triangular(factor, jnp.eye(len(factor)), lower=True)
    return inverse.T @ inverse


INVERSES = {"two solves": by_two_solves, "a solve and a product": by_one_solve}


def forms(case: Process) -> Forms:
    def gradient(distances: str, inverse: Callable[[Any], Any], p: dict[str, Any], X: Any, y: Any) -> Any:
        K, pullback = jax.vjp(lambda own: case.kernel(jnp, distances, own, X), p)
        factor = jnp.linalg.cholesky(K, symmetrize_input=False)
        alpha = cho_solve((factor, True), y)
        (grad,) = pullback((inverse(factor) - jnp.outer(alpha, alpha)) / 2)
        return y @ alpha / 2 + jnp.log(jnp.diagonal(factor)).sum(), grad

    def build(distances: str, inverse: str) -> Form:
        with jax.enable_x64():
            return jitted(functools.partial(gradient, distances, INVERSES[inverse]), case.params(), *case.data())

    return {", ".join(way): functools.partial(build, *way) for way in itertools.product(DISTANCES, INVERSES)}
