from __future__ import annotations

import torch

from ...harness.suite import Forms
from ...harness.torch_forms import differentiated, leaves_of
from .problem import Calibration


def forms(case: Calibration) -> Forms:
    leaves, dt = leaves_of(case.params()), 1 / (case.maturities * case.substeps)
    strikes, market = map(torch.from_numpy, case.quotes())

    def loss() -> torch.Tensor:
        p = case.named(leaves["p"])
        x, v, total = 0, p["v0"], 0
        for quotes in market:
            for noise in dt**0.5 * torch.randn(case.substeps, 2, case.paths):
                dx, dv = case.increments(torch, p, v, dt, *noise)
                x, v = x + dx, v + dv
            total = total + torch.sum((torch.relu(x.exp() - strikes[:, None]).mean(1) - quotes) ** 2)
        return total

    return {"eager": lambda: differentiated(loss, leaves)}
