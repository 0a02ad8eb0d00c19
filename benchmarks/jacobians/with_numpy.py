"""The regression's formulas, derived by hand."""

from __future__ import annotations

import functools

import numpy as np
import scipy.special

from ..harness.suite import Form, Forms
from .problem import Derivative


def by_hand(what: str, vector: np.ndarray, w: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    p = scipy.special.expit(x @ w)
    if what == "scores":
        return (p - y)[:, None] * x
    return x.T @ ((p * (1 - p))[:, None] * x) if what == "hessian" else (p * (1 - p) * (x @ vector)) @ x


def forms(case: Derivative) -> Forms:
    run = functools.partial(by_hand, case.what, case.vector()["w"], **case.problem.params(), **case.problem.data())
    return {"by hand": lambda: Form(run, lambda found: {case.what: found})}
