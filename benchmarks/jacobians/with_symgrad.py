from __future__ import annotations

import functools
from typing import Any

import numpy as np

import symgrad as sg

from ..harness.suite import Form, Forms
from ..harness.symgrad_forms import module_of
from ..recursions.with_symgrad import module_for
from .problem import Derivative, Logistic


class LogisticRegression(sg.Model):
    D = sg.size()
    w, x, y = sg.param(D), sg.data(D), sg.data()

    z = w @ x
    loss = sg.softplus(z) - y * z


def forms(case: Derivative) -> Forms:
    problem = case.problem
    module = module_of(LogisticRegression, "float64") if isinstance(problem, Logistic) else module_for(problem)
    params, arguments = problem.params(), {"scores": ["loss"], "hessian": [], "hvp": [case.vector()]}[case.what]
    function = module.jacobian if case.what == "scores" else getattr(module, case.what)

    def answer(found: Any) -> dict[str, Any]:
        if case.what == "hessian":
            return {case.what: found}
        return {case.what: np.hstack([found[name].reshape(-1, x.size) for name, x in params.items()])}

    run = functools.partial(function, params, *arguments, **problem.data())
    return {function.__name__: lambda: Form(run, answer, is_cold=True)}
