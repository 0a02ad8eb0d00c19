from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...harness.jax_forms import jitted
from ...harness.suite import Form, Forms
from .problem import PRODUCTS, Heads, chunk_step, in_chunks, step


def forms(case: Heads) -> Forms:
    def scanned(body: Callable[..., Any], inputs: Any) -> Any:
        return jax.lax.scan(body, jnp.zeros((case.batch, case.heads, case.width, case.width)), inputs)[1]

    def by_steps(product: str, *inputs: Any) -> Any:
        return scanned(functools.partial(step, PRODUCTS[product]), inputs)

    def by_chunks(length: int, *inputs: Any) -> Any:
        solve = functools.partial(jax.scipy.linalg.solve_triangular, lower=True, unit_diagonal=True)
        return scanned(chunk_step, in_chunks(jnp, solve, length, *inputs))

    def build(way: Callable[..., Any], option: Any) -> Form:
        loss = functools.partial(case.loss, jnp, functools.partial(way, option))
        return jitted(jax.value_and_grad(loss), case.params(), case.data())

    found: Forms = {f"scan, {product}": functools.partial(build, by_steps, product) for product in PRODUCTS}
    return found | {f"chunks of {n}": functools.partial(build, by_chunks, n) for n in case.chunks}
