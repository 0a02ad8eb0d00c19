from __future__ import annotations

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import Expectation


def forms(case: Expectation) -> Forms:
    """The dimension is fixed in the model, as it is in a jitted function."""
    params, keyword = case.params(), "factor" if case.covariance == "full" else "std"

    class Integral(sg.Model):
        mu, scale = sg.param(case.dimensions), sg.param(*params["scale"].shape)
        xi = sg.normal(mu, **{keyword: scale})
        loss = sg.sum(case.terms(xi, sg.softplus))

    return gradient_forms(module_of(Integral, "float32"), params, samples=case.samples, seed=0)
