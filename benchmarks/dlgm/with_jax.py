from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..harness.jax_forms import GENERATORS, jitted, named
from ..harness.suite import Form, Forms
from .problem import Latent

#: How a weight is stored, given as (outputs, inputs), and the product with it.
LAYOUTS = {"outputs first": (lambda w: w, "bi,oi->bo"), "inputs first": (lambda w: w.T.copy(), "bi,io->bo")}


def forms(case: Latent) -> Forms:
    return forms_of(case, case.free_energy)


def forms_of(case: Latent, loss: Callable[..., Any]) -> Forms:
    """`loss` takes what `free_energy` does."""
    shape = case.noise().shape

    def build(layout: str, generator: str) -> Form:
        turned, product = LAYOUTS[layout]
        params, v = jax.tree.map(turned, case.params()), case.data()

        @jax.value_and_grad
        def gradient(p: dict[str, Any], v: Any, noise: Any) -> Any:
            return loss(lambda w, x: jnp.einsum(product, x, p[w]) + p[w.lower()], jax.nn, jnp.exp, v, noise)

        def drawn(p: dict[str, Any], v: Any, key: Any) -> Any:
            return gradient(p, v, jax.random.normal(key, shape))

        shared = jax.tree.map(turned, named(jax.jit(gradient)(params, v, case.noise())))
        return jitted(drawn, params, v, jax.random.key(0, impl=generator), answer=lambda _: shared)

    return {f"{a}, {b}": functools.partial(build, a, b) for a in LAYOUTS for b in GENERATORS}
