from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...harness.suite import Form, Forms
from ...harness.torch_forms import compiled, differentiated, leaves_of
from .problem import PRODUCTS, Heads, chunk_step, in_chunks, step


def forms(case: Heads) -> Forms:
    p, x = leaves_of(case.params()), torch.from_numpy(case.data())

    def scanned(body: Callable[..., Any], inputs: Any) -> torch.Tensor:
        S, results = torch.zeros(case.batch, case.heads, case.width, case.width), []
        for own in zip(*(each.unbind() for each in inputs), strict=True):
            S, result = body(S, own)
            results.append(result)
        return torch.stack(results)

    def by_steps(product: str, *inputs: Any) -> torch.Tensor:
        return scanned(functools.partial(step, PRODUCTS[product]), inputs)

    def by_chunks(length: int, *inputs: Any) -> torch.Tensor:
        solve = functools.partial(torch.linalg.solve_triangular, upper=False, unitriangular=True)
        return scanned(chunk_step, in_chunks(torch, solve, length, *inputs))

    def build(how: Callable[..., Form], way: Callable[..., Any], option: Any) -> Form:
        return how(lambda: case.loss(torch, functools.partial(way, option), p, x), p)

    ways = {f"loop, {product}": (differentiated, by_steps, product) for product in PRODUCTS}
    ways |= {f"chunks of {n}": (differentiated, by_chunks, n) for n in case.chunks}  # type: ignore[misc]
    ways[f"compiled, chunks of {case.chunks[-1]}"] = compiled, by_chunks, case.chunks[-1]  # type: ignore[assignment]
    return {name: functools.partial(build, *way) for name, way in ways.items()}
