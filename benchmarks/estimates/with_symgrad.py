from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from sympy import log, pi

import symgrad as sg

from ..harness.suite import Form, Forms
from ..harness.symgrad_forms import module_of
from .problem import Arima, Fit, Structural, Volatility


def student(squared: Any, log_variance: Any, nu: Any) -> Any:
    """The negative log density of an error with this variance, whose square is `squared` times that."""
    scale = sg.loggamma(nu / 2) - sg.loggamma((nu + 1) / 2) + log(pi * (nu - 2)) / 2
    return scale + log_variance / 2 + (nu + 1) / 2 * log(1 + squared / (nu - 2))


def gaussian(error: Any, variance: Any) -> Any:
    return (log(2 * pi * variance) + error**2 / variance) / 2


class Gjr(sg.Model):
    mu, omega, alpha = sg.param(), sg.param(lower=0), sg.param(lower=0, upper=1)
    gamma, beta, nu = sg.param(lower=-1, upper=2), sg.param(lower=0, upper=1), sg.param(lower=2.05, upper=500)
    y, backcast, h = sg.series(), sg.data(), sg.state()

    positive, stationary = sg.constraint(alpha + gamma >= 0), sg.constraint(alpha + gamma / 2 + beta <= 1)
    e = y - mu
    h.init = omega + (alpha + gamma / 2 + beta) * backcast
    h.next = omega + (alpha + gamma * (e < 0)) * e**2 + beta * h
    loss = student(e**2 / h, log(h), nu)


class Egarch(sg.Model):
    mu, omega, alpha, gamma = sg.param(), sg.param(), sg.param(), sg.param()
    beta, nu = sg.param(lower=0, upper=1), sg.param(lower=2.05, upper=500)
    y, backcast, g = sg.series(), sg.data(), sg.state()

    z = (y - mu) * sg.exp(-g / 2)
    g.init = omega + beta * log(backcast)
    g.next = omega + alpha * (abs(z) - np.sqrt(2 / np.pi)) + gamma * z + beta * g
    loss = student(z**2, g, nu)


def shifted_covariance(y: Any, phi: Any, P0: Any, Q: Any) -> Any:
    """The first entry of the state is what is observed, so a step only shifts the covariance."""
    a, P = sg.state(*phi.shape), sg.state(*Q.shape)
    v, F = y - a[0], P[0, 0]
    gain = P[0, 1:] / F
    a.next = phi * y + sg.pad(a[1:] + gain * v, (0, 1))
    P.init, P.next = P0, sg.pad(P[1:, 1:] - sg.outer(gain, P[0, 1:]), (0, 1)) + Q
    return gaussian(v, F), [a, P]


def chandrasekhar(y: Any, phi: Any, P0: Any, Q: Any) -> Any:
    """From a stationary start, a step adds only M W Wᵀ to the covariance. K is the gain times F."""

    def moved(x: Any) -> Any:
        return phi * x[0] + sg.pad(x[1:], (0, 1))

    a, K, W, F, M = sg.state(*phi.shape), sg.state(*phi.shape), sg.state(*phi.shape), sg.state(), sg.state()
    K.init, W.init, F.init, M.init = moved(P0[0]), moved(P0[0]), P0[0, 0], -1 / P0[0, 0]
    v = y - a[0]
    a.next = moved(a) + K * (v / F)
    F.next, K.next = F + M * W[0] ** 2, K + moved(W) * (M * W[0])
    W.next, M.next = moved(W) - K * (W[0] / F), M * F / F.next
    return gaussian(v, F), [a, K, W, F, M]


@functools.cache
def arima(period: int, recursion: Callable[..., Any]) -> type[sg.Model]:
    class Seasonal(sg.Model):
        ar, ma = sg.param(lower=-1, upper=1), sg.param(lower=-1, upper=1)
        seasonal_ma, variance, y = sg.param(lower=-1, upper=1), sg.param(lower=0), sg.series()

        phi = sg.concat(ar, sg.zeros(period + 1))
        theta = sg.concat(1, ma, sg.zeros(period - 2), seasonal_ma, ma * seasonal_ma)
        T, Q = sg.outer(phi, sg.eye(period + 2)[0]) + sg.eye(period + 2, k=1), variance * sg.outer(theta, theta)
        loss, states = recursion(y, phi, sg.lyapunov(T, Q), Q)

    return Seasonal


@functools.cache
def structural(period: int) -> type[sg.Model]:
    """As in statsmodels, the state starts with a variance of 10⁶, and a step for each entry is left out of the loss."""
    T, Z = np.eye(1), np.ones(1)
    if period:
        T = block_diag([[1, 1], [0, 1]], np.vstack([-np.ones(period - 1), np.eye(period - 2, period - 1)]))
        Z = np.eye(len(T))[[0, 2]].sum(0)
    states, noises = len(T), min(len(T), 3)

    class Components(sg.Model):
        variances, y, a, P = sg.param(1 + noises, lower=0), sg.series(), sg.state(states), sg.state(states, states)

        P.init = 1e6 * sg.eye(states)
        v, F = y - Z @ a, Z @ P @ Z + variances[0]
        gain = P @ Z / F
        a.next = T @ (a + gain * v)
        P.next = T @ (P - sg.outer(gain, Z @ P)) @ T.T + sg.diag(sg.pad(variances[1:], (0, states - noises)))
        loss = sg.where(sg.time >= states, gaussian(v, F), 0)

    return Components


class Regimes(sg.Model):
    to_first, mean, variance = sg.param(2, lower=0, upper=1), sg.param(2), sg.param(2, lower=0)
    y, first = sg.series(), sg.state()

    first.init = to_first[1] / (1 - to_first[0] + to_first[1])
    joint = sg.concat(first, 1 - first) * sg.exp(-gaussian(y - mean, variance))
    first.next = joint @ to_first / sg.sum(joint)
    loss = -log(sg.sum(joint))


def backcast(y: np.ndarray) -> float:
    """The variance before the first return, as `arch` takes it."""
    weights = 0.94 ** np.arange(75)
    return weights @ (y[:75] - y.mean()) ** 2 / weights.sum()


def models_for(case: Fit) -> dict[str, type[sg.Model]]:
    if isinstance(case, Arima):
        return {
            "covariance": arima(case.period, shifted_covariance),
            "Chandrasekhar": arima(case.period, chandrasekhar),
        }
    if isinstance(case, Volatility):
        return {"estimate": Gjr if case.model == "GJR" else Egarch}
    return {"estimate": structural(case.period) if isinstance(case, Structural) else Regimes}


def forms(case: Fit) -> Forms:
    y, start = case.data(), case.start()
    inputs = {"y": y, "backcast": backcast(y)} if isinstance(case, Volatility) else {"y": y}
    covariance = "robust" if isinstance(case, Volatility) else "hessian"
    # A peer that concentrates the variance out of the likelihood has no error for it.
    names = [name for name in start if not (isinstance(case, Arima) and name == "variance")]

    def answer(found: Any) -> dict[str, Any]:
        estimates, errors = (np.hstack([part[name] for name in names]) for part in (found.params, found.stderr))
        return {"loss": found.loss, "estimates": estimates, "errors": errors}

    def build(model: type[sg.Model]) -> Form:
        run = functools.partial(sg.estimate, module_of(model, "float64"), start, covariance=covariance, **inputs)
        return Form(run, answer, is_cold=True)

    return {name: functools.partial(build, model) for name, model in models_for(case).items()}
