"""The model is built before the timing. Only the estimates and their Hessian are asked for, so nothing is smoothed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from statsmodels.tsa.api import SARIMAX, MarkovRegression, UnobservedComponents

from ..harness.suite import Form, Forms
from .problem import Arima, Fit, Structural


def variants(case: Fit) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """A name, a model and the options of its `fit`."""
    y = case.data()
    if isinstance(case, Arima):
        orders = {"order": (1, 0, 1), "seasonal_order": (0, 0, 1, case.period)}
        for is_chandrasekhar in (False, True):
            model = SARIMAX(y, **orders, concentrate_scale=True, filter_chandrasekhar=is_chandrasekhar)
            yield "concentrated" + (", Chandrasekhar" if is_chandrasekhar else ""), model, {}
    elif isinstance(case, Structural):
        level = "local linear trend" if case.period else "local level"
        for method in ("lbfgs", "bfgs"):
            yield method, UnobservedComponents(y, level, seasonal=case.period or None), {"method": method}
    else:
        for method, steps in itertools.product(("lbfgs", "bfgs"), (0, 5)):
            model = MarkovRegression(y, 2, switching_variance=True)
            yield f"{method}, {steps} of EM", model, {"method": method, "em_iter": steps}


def fitted(model: Any, options: dict[str, Any], start: np.ndarray | None) -> dict[str, Any]:
    estimates = model.fit(start, disp=False, return_params=True, maxiter=200, **options)
    # A state-space model gives the mean over its observations.
    hessian = model.hessian(estimates) * (model.nobs - model.loglikelihood_burn if hasattr(model, "ssm") else 1)
    errors = np.diag(np.linalg.inv(-hessian)) ** 0.5
    return {"loss": -model.loglike(estimates), "estimates": estimates, "errors": errors}


def forms(case: Fit) -> Forms:
    found = {}
    for name, model, options in variants(case):
        for which, start in (("common", case.flat_start()[: len(model.param_names)]), ("own", None)):
            run = functools.partial(fitted, model, options, start)
            found[f"{name}, {which} start"] = functools.partial(Form, run, dict)
    return found
