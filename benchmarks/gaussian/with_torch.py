from __future__ import annotations

import torch

from ..harness.suite import Forms
from ..harness.torch_forms import sampled_forms
from .problem import Expectation


def forms(case: Expectation) -> Forms:
    def total(p: dict[str, torch.Tensor], samples: int) -> torch.Tensor:
        return case.terms(case.draws(p, torch.randn(case.dimensions, samples)), torch.nn.functional.softplus).sum()

    return sampled_forms(total, case.params(), case.samples, (10_000, 100_000), compiles=True)
