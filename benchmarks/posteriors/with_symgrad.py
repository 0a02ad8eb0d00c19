from __future__ import annotations

from typing import Any

from sympy import exp, tanh

import symgrad as sg

from ..harness.suite import Forms
from ..harness.symgrad_forms import module_of
from .problem import Posterior
from .sampling import chain


class Groups(sg.Model):
    """A regression with an intercept for each group."""

    G = sg.size()
    z, mu, log_tau, slope, log_sigma = sg.param(G), sg.param(), sg.param(), sg.param(), sg.param()
    group, x, y = sg.data(index=G), sg.data(), sg.data()

    loss = ((y - mu - exp(log_tau) * z[group] - slope * x) * exp(-log_sigma)) ** 2 / 2 + log_sigma
    penalty = (sg.sum(z**2) + mu**2 + log_tau**2 + slope**2 + log_sigma**2) / 2


class Volatility(sg.Model):
    """The log variance is an autoregression, whose shocks are among the unknowns."""

    mu, log_tau, memory = sg.param(), sg.param(), sg.param()
    z, y = sg.series(), sg.series()
    h = sg.state()

    h.next = tanh(memory) * h + exp(log_tau) * z
    loss = (z**2 + mu + h.next + y**2 * exp(-mu - h.next)) / 2
    penalty = (mu**2 + log_tau**2 + memory**2) / 2


def forms(case: Posterior) -> Forms:
    f = sg.to_jax(module_of(Groups if case.model == "groups" else Volatility, "float64"))

    def potential(params: Any, **data: Any) -> Any:
        return f.loss(params, **data) if case.model == "groups" else f.loss(params, z=params["z"], **data)

    return {"to_jax": lambda: chain(case, potential)}
