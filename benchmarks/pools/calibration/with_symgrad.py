from __future__ import annotations

import numpy as np

import symgrad as sg

from ...harness.suite import Forms
from ...harness.symgrad_forms import gradient_forms, module_of
from .problem import Calibration


def forms(case: Calibration) -> Forms:
    params, (strikes, market) = case.params(), case.quotes()

    class Smiles(sg.Model):
        p = sg.param(len(params["p"]))
        K = sg.size()
        strike, quote = sg.data(K), sg.series(K)
        x, v, dW = sg.state(), sg.state(), sg.wiener(2)
        v.init = case.named(p)["v0"]
        x.d, v.d = case.increments(sg, case.named(p), v, sg.dt, dW[0], dW[1])
        loss = sg.sum((sg.mean_over_samples(sg.relu(sg.exp(x.next) - strike)) - quote) ** 2)

    options = {"times": np.linspace(0, 1, case.maturities + 1), "substeps": case.substeps, "samples": case.paths}
    return gradient_forms(module_of(Smiles, "float32"), params, strike=strikes, quote=market, seed=0, **options)
