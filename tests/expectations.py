"""References for Gaussian expectations that share no code with symgrad, and small models to compare with them."""

import itertools
import math

import numpy as np
import scipy.integrate

import symgrad as sg

POINT = {"mu": 0.5, "C": 2.0}


def compiled(model, backend="numpy", **options):
    return sg.compile(model, backend=backend, **options)


def scalar(f, estimator="auto"):
    class Scalar(sg.Model):
        mu, C = sg.param(), sg.param()
        xi = sg.normal(mu, var=C, estimator=estimator)
        loss = f(xi)

    return Scalar


def step(x):
    return sg.where(x > 0, 1, 0)


def of_a_scalar(f, mu=POINT["mu"], C=POINT["C"], breaks=(-1, 0, 1)):
    """E f and its slopes, by differentiating the density under QUADPACK's integral."""
    s = np.sqrt(C)
    factors = {"loss": lambda z: 1, "mu": lambda z: z / s, "C": lambda z: (z * z - 1) / (2 * C)}
    edges = sorted({-20, 0, 20, *np.clip([(point - mu) / s for point in breaks], -20, 20)})

    def integral(factor):
        def integrand(z):
            return f(mu + s * z) * factor(z) * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)

        return sum(scipy.integrate.quad(integrand, a, b, epsabs=1e-13)[0] for a, b in itertools.pairwise(edges))

    return {name: integral(factor) for name, factor in factors.items()}


def hermite_mean(f, mean, covariance, points=20):
    """E f for a smooth f of a short vector. `f` takes the entries along its first axis."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    grid = np.indices((points,) * len(mean)).reshape(len(mean), -1)
    samples = np.asarray(mean)[:, None] + np.linalg.cholesky(covariance) @ nodes[grid]
    return f(samples) @ (weights / weights.sum())[grid].prod(axis=0)


def with_slopes(function, values, h=1e-5):
    """`function(**values)` as "loss", and its central differences for each of the values."""
    found = {"loss": function(**values)}
    for name, value in values.items():
        slopes = np.zeros(np.shape(value))
        for index in np.ndindex(slopes.shape):
            move = np.zeros(slopes.shape)
            move[index] = h
            ahead, behind = (function(**{**values, name: value + sense * move}) for sense in (1, -1))
            slopes[index] = (ahead - behind) / (2 * h)
        found[name] = slopes
    return found


def assert_agrees(result, want, tolerance=1e-7, precision=0.05):
    """Within `tolerance` of the largest entry, and five standard errors if there are any. Those must be small."""
    for name, value in want.items():
        got, scale = result.loss if name == "loss" else result.grad[name], max(np.max(np.abs(value)), 1e-3)
        error = result.stderr[name] if result.stderr else 0
        assert np.shape(got) == np.shape(value), name
        assert np.all(error < precision * max(scale, 1)), (name, error)
        assert np.all(np.abs(got - value) <= 5 * error + tolerance * scale), (name, got, value, error)


def estimated(model, params, estimator="auto", samples=100_000, backend="numpy", **inputs):
    options = {} if estimator in ("exact", "quadrature") else {"samples": samples, "seed": 0, "stderr": True}
    return compiled(model, backend).gradient(params, **inputs, **options)
