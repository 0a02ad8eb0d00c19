from __future__ import annotations

import functools

import symgrad as sg

from ..harness.suite import Form, Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import STATES, Ode


def forms(case: Ode) -> Forms:
    schemes = ["rosenbrock"] if case.is_stiff else ["dopri5", "rk8"]
    return {scheme: functools.partial(form_of, case, scheme) for scheme in schemes}


def form_of(case: Ode, scheme: str) -> Form:
    """The sizes are fixed in the model, as they are in a jitted function. Each call finds its substeps anew."""
    params, size, data = case.params(), STATES[case.kind], case.data()

    class Solved(sg.Model, scheme=scheme):
        for name in params:
            vars()[name] = sg.param(*params[name].shape)
        start, seen, x = sg.data(size), sg.series(size), sg.state(size)
        rates = case.rates(sg, vars(), x)
        x.init, x.d = start, (sg.stack(rates) if isinstance(rates, list) else rates) * sg.dt
        loss = sg.sum((x.next - seen) ** 2)

    def at(tolerance: float) -> Form:
        return gradient_forms(module_of(Solved, "float64"), params, tolerance=tolerance, **data)["gradient"]()

    return case.loosest(at)
