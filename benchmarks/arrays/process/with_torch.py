"""The slope in the kernel matrix K is written by hand, as (K⁻¹ - α αᵀ) / 2, with the inverse from LAPACK's potri."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ...harness.suite import Form, Forms
from ...harness.torch_forms import leaves_of
from .problem import DISTANCES, Process


def forms(case: Process) -> Forms:
    def build(distances: str, compiles: bool) -> Form:
        p, (X, y) = leaves_of(case.params()), map(torch.tensor, case.data())

        def kernel() -> torch.Tensor:
            return case.kernel(torch, distances, p, X)

        def run() -> dict[str, Any]:
            K = matrix()
            with torch.no_grad():
                factor = torch.linalg.cholesky(K)
                alpha = torch.cholesky_solve(y[:, None], factor)[:, 0]
                # The inverse comes by columns, and is symmetric.
                slope = torch.cholesky_inverse(factor).T.addr_(alpha, alpha, beta=0.5, alpha=-0.5)
                loss = y @ alpha / 2 + factor.diagonal().log().sum()
            return {"loss": loss} | dict(zip(p, torch.autograd.grad(K, list(p.values()), slope), strict=True))

        torch.compiler.reset()
        matrix = torch.compile(kernel, fullgraph=True, dynamic=False) if compiles else kernel
        return Form(run, dict, is_cold=compiles)

    found: Forms = {distances: functools.partial(build, distances, False) for distances in DISTANCES}
    return found | {"compiled, differences": functools.partial(build, "differences", True)}
