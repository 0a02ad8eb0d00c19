from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...harness.jax_forms import jitted
from ...harness.suite import Form, Forms
from .problem import PRODUCTS, Heads, chunk_step, in_chunks, step


def _solved(lower: Any, right: Any) -> Any:
    """For unit triangles, inverted in blocks that double. JAX's stacked `solve_triangular` can hang on two cores."""
    length = lower.shape[-1]
    inverse, (row, column) = jnp.eye(length), jnp.indices((length, length))
    for level in range((length - 1).bit_length()):
        corners = jnp.where((row >> level == (column >> level) + 1) & ((row >> level) % 2 == 1), lower, 0)
        inverse -= inverse @ corners @ inverse if level else corners
    return inverse @ right


def forms(case: Heads) -> Forms:
    def scanned(body: Callable[..., Any], inputs: Any) -> Any:
        return jax.lax.scan(body, jnp.zeros((case.batch, case.heads, case.width, case.width)), inputs)[1]

    def by_steps(product: str, *inputs: Any) -> Any:
        return scanned(functools.partial(step, PRODUCTS[product]), inputs)

    def by_chunks(length: int, *inputs: Any) -> Any:
        return scanned(chunk_step, in_chunks(jnp, _solved, length, *inputs))

    def build(way: Callable[..., Any], option: Any) -> Form:
        loss = functools.partial(case.loss, jnp, functools.partial(way, option))
        return jitted(jax.value_and_grad(loss), case.params(), case.data())

    found: Forms = {f"scan, {product}": functools.partial(build, by_steps, product) for product in PRODUCTS}
    return found | {f"chunks of {n}": functools.partial(build, by_chunks, n) for n in case.chunks}
