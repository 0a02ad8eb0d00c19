from __future__ import annotations

from typing import Any

from sympy import log, pi

import symgrad as sg
from symgrad.models.garch import Garch
from symgrad.models.kalman import Kalman

from ..harness.suite import Forms
from ..harness.symgrad_forms import gradient_forms, module_of
from .problem import Recursion


class TwoStateKalman(sg.Model):
    """The Kalman filter of two states with a free transition matrix, of which the first is observed."""

    T, q, r = sg.param(2, 2), sg.param(2), sg.param()
    y = sg.series()
    a, P = sg.state(2), sg.state(2, 2)

    P.init = sg.eye(2)
    v, F = y - a[0], P[0][0] + r
    gain = P[0] / F
    a.next = T @ (a + gain * v)
    P.next = T @ (P - sg.outer(gain, P[0])) @ T.T + sg.diag(q)
    loss = (log(2 * pi * F) + v**2 / F) / 2


class Biquad(sg.Model):
    """A second-order filter in transposed direct form II, fitted to a wanted response."""

    b0, b1, b2, a1, a2 = sg.param(), sg.param(), sg.param(), sg.param(), sg.param()
    x, y = sg.series(), sg.series()
    s1, s2 = sg.state(), sg.state()

    response = b0 * x + s1
    s1.next = b1 * x - a1 * response + s2
    s2.next = b2 * x - a2 * response
    loss = (response - y) ** 2


MODELS = {"garch": Garch, "kalman": Kalman, "kalman2x2": TwoStateKalman, "biquad": Biquad}


def module_for(case: Recursion) -> Any:
    return module_of(MODELS[case.model], "float64")


def forms(case: Recursion) -> Forms:
    return gradient_forms(module_for(case), case.params(), **case.data())
