from __future__ import annotations

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import Sphere


def forms(case: Sphere) -> Forms:
    """The sphere is given only as a constraint, and every step is checked."""

    class Paths(sg.Model):
        radius, s = sg.param(), sg.param()
        x, dW = sg.state(case.states), sg.wiener(case.states)
        sphere = sg.Surface(x, x @ x - radius**2)
        x.init = radius * sg.eye(case.states)[0]
        if case.kind == "langevin":
            field = sg.param(case.states)
            x.d = sphere.project(field) * sg.dt + sphere.brownian(s * dW)
        else:
            x.d = sphere.brownian(s * dW)
        loss = x.final[0]

    module = module_of(Paths, "float32")
    return gradient_forms(module, case.params(), duration=1, steps=case.steps, samples=case.paths, seed=0)
