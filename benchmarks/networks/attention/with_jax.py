from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...harness.jax_forms import jitted
from ...harness.suite import Form, Forms
from .problem import Attention, by_products


def forms(case: Attention) -> Forms:
    def built_in(projected: Any) -> Any:
        return jax.nn.dot_product_attention(*jnp.unstack(projected, axis=2), is_causal=True)

    def in_blocks(block: int, projected: Any) -> Any:
        return by_products(jnp, jax.nn.softmax, block, *projected.transpose(2, 0, 3, 1, 4)).swapaxes(1, 2)

    def build(attend: Callable[[Any], Any]) -> Form:
        return jitted(jax.value_and_grad(functools.partial(case.loss, attend)), case.params(), *case.data())

    ways = {f"products, {block} queries at a time": functools.partial(in_blocks, block) for block in case.blocks}
    return {name: functools.partial(build, way) for name, way in {"dot_product_attention": built_in, **ways}.items()}
