from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from ...harness.suite import Form, Forms
from ...harness.torch_forms import compiled, differentiated, leaves_of
from .problem import Attention, by_products


def forms(case: Attention) -> Forms:
    p, (x, y) = leaves_of(case.params()), map(torch.from_numpy, case.data())

    def build(how: Callable[..., Form], way: Callable[..., torch.Tensor]) -> Form:
        def attend(projected: torch.Tensor) -> torch.Tensor:
            return way(*(part.transpose(1, 2) for part in projected.unbind(2))).transpose(1, 2)

        return how(lambda: case.loss(attend, p, x, y), p)

    fused = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    ways = {"scaled_dot_product_attention": (differentiated, fused), "the same, compiled": (compiled, fused)}
    for block in case.blocks:
        products = functools.partial(by_products, torch, lambda scores: scores.softmax(-1), block)
        ways[f"products, {block} queries at a time"] = differentiated, products
    return {name: functools.partial(build, *way) for name, way in ways.items()}
