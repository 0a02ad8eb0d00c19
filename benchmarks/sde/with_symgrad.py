from __future__ import annotations

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import START, Diffusion


def forms(case: Diffusion) -> Forms:
    """The number of states is fixed in the model, as it is in a jitted function."""
    params = case.params()

    class Paths(sg.Model):
        a, s = sg.param(*params["a"].shape), sg.param()
        x, dW = sg.state(case.states), sg.wiener(case.states)
        x.init = START * sg.ones(case.states)
        x.d = case.drift(sg, a, x) * sg.dt + s * dW
        loss = sg.sum(x.final**2)

    return gradient_forms(module_of(Paths, "float32"), params, duration=1, steps=case.steps, samples=case.paths, seed=0)
