"""Backpropagation through the solver, with increments drawn directly, which spares the Brownian interval's tree."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
import torchsde

from ..harness.suite import Forms
from ..harness.torch_forms import sampled_forms
from .problem import START, Diffusion


class Increments:
    levy_area_approximation = "none"

    def __init__(self, *shape: int) -> None:
        self.shape = shape

    def __call__(self, t0: Any, t1: Any) -> torch.Tensor:
        return torch.randn(self.shape).mul_(float(t1 - t0) ** 0.5)


def forms(case: Diffusion) -> Forms:
    def total(p: dict[str, torch.Tensor], paths: int) -> torch.Tensor:
        sde = SimpleNamespace(
            noise_type="diagonal",
            sde_type="ito",
            f=lambda t, x: case.drift(torch, p["a"], x.T).T,
            g=lambda t, x: p["s"].expand_as(x),
        )
        start, noise = torch.full((paths, case.states), START), Increments(paths, case.states)
        return torchsde.sdeint(sde, start, [0.0, 1.0], noise, "euler", dt=1 / case.steps)[-1].square().sum()

    return sampled_forms(total, case.params(), case.paths, (100_000,))
