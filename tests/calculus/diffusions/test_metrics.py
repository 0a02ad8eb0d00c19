"""`sg.Metric`, on symbols and in models."""

import numpy as np
import pytest
import sympy as sp
from expectations import assert_agrees, compiled, with_slopes
from modules import built

import symgrad as sg
from symgrad.language.manifolds import geometry
from symgrad.proofs.catalogue import CLAIMS

U, V, W = sp.symbols("u v w", real=True)


def skewed(u, v, w, a=1):
    return [[2 + u**2, a * v, u * w / 4], [a * v, 3 + sp.sin(w), u / 2], [w * u / 4, u / 2, 2 + sp.exp(v)]]


def test_a_skewed_metric_matches_the_divergence_form_on_symbols_and_in_a_model():
    class Skewed(sg.Model):
        a = sg.param()
        x, dW = sg.state(3), sg.wiener(3)
        g = sg.Metric(x, skewed(*x, a))
        x.d = g.brownian(dW)
        b, inverse, gamma = sg.output(g.drift), sg.output(g.inverse), sg.output(g.christoffel[0, 1, 2])
        spread = sg.output(g.laplacian(x[0] * sg.cos(x[1] * x[2])))

    G, point, f = sp.Matrix(skewed(U, V, W)), {U: 0.3, V: -0.4, W: 0.7}, U * sp.cos(V * W)
    volume, inverse = sp.sqrt(G.det(method="berkowitz")), G.adjugate(method="berkowitz") / G.det(method="berkowitz")

    def at(expression):
        return np.array(expression.xreplace(point), float).squeeze()

    def laplacian(f):
        flux = volume * inverse * sp.Matrix([f.diff(x) for x in point])
        return at(sum(part.diff(x) for part, x in zip(flux, point, strict=True)) / volume)

    b, plain, start = np.array([laplacian(x) for x in point]), sg.Metric(list(point), G), list(point.values())
    np.testing.assert_allclose([*(at(plain.drift[i]) for i in range(3)), at(plain.laplacian(f))], [*b, laplacian(f)])

    eps = np.vstack([np.zeros(3), np.eye(3)])[:, None]
    result = compiled(Skewed).forward({"a": 1}, duration=1, noise={"dW": eps}, state={"x": start})
    found, moves = {name: value[0, 0] for name, value in result.outputs.items()}, result.state["x"] - start
    np.testing.assert_allclose([found["b"], 2 * moves[0]], [b, b])
    np.testing.assert_allclose([found["spread"], found["gamma"]], [laplacian(f), at(plain.christoffel[0, 1, 2])])
    np.testing.assert_allclose([found["inverse"], at(plain.inverse)], [at(inverse)] * 2)
    np.testing.assert_allclose((moves[1:] - moves[0]).T, np.linalg.cholesky(at(inverse)), atol=1e-15)


class Sheared(sg.Model):
    """A sphere in the coordinates θ and ψ = φ - kθ."""

    radius, k = sg.param(), sg.param()
    theta, psi, dW = sg.state(), sg.state(), sg.wiener(2)
    theta.init = 1.3
    across = sp.sin(theta) ** 2
    g = sg.Metric([theta, psi], radius**2 * sg.concat([[1 + k**2 * across, k * across]], [[k * across, across]]))
    theta.d, psi.d = g.brownian(dW)
    loss = sp.cos(theta.final) + sp.sin(theta.final) * sp.cos(psi.final + k * theta.final)


def test_brownian_motion_on_a_sphere_does_not_depend_on_the_chart():
    def mean(radius, k):
        return np.exp(-0.06 / radius**2) * (np.cos(1.3) + np.sin(1.3) * np.cos(1.3 * k))

    params = {"radius": 1.2, "k": 0.6}
    result = built(Sheared).gradient(params, duration=0.06, steps=60, samples=400_000, seed=0, stderr=True)
    assert_agrees(result, with_slopes(mean, params), tolerance=1e-3, precision=1e-3)


@pytest.mark.parametrize("step", [1, 3])
def test_a_path_that_steps_over_a_pole_is_reported(backend, step):
    eps = np.zeros((10, 4, 2))
    eps[[2, 5], step, 0] = -15, 20
    for function in (built(Sheared, backend).forward, built(Sheared, backend).gradient):
        with pytest.raises(ValueError, match=r"at least 2 paths left the chart of the metric g on \(theta, psi\)"):
            function({"radius": 1, "k": 0.6}, duration=0.04, noise={"dW": eps})


def test_the_hyperbolic_plane_and_its_edge():
    class HalfPlane(sg.Model):
        x, y, dW = sg.state(), sg.state(), sg.wiener(2)
        y.init = 1
        x.d, y.d = sg.Metric([x, y], sg.eye(2) / y**2).brownian(dW)

    module = compiled(HalfPlane)
    heights = np.log(module.forward({}, duration=1, steps=200, samples=20_000, seed=0).state["y"])
    assert heights.mean() == pytest.approx(-0.5, abs=0.03)
    with pytest.raises(ValueError, match="left the chart"):
        module.forward({}, duration=1, steps=1, samples=100, seed=0)
    with pytest.raises(ValueError, match=r"metric on \(x, y\) is not finite and positive definite at the start"):
        module.forward({}, duration=1, steps=1, samples=100, seed=0, state={"y": 0})


def test_a_metric_that_is_not_positive_definite_at_the_start_is_named(backend):
    class Flat(sg.Model):
        G = sg.param(2, 2)
        x, dW = sg.state(2), sg.wiener(2)
        tilt = sg.Metric(x, (G + G.T) / 2)
        x.d = tilt.brownian(dW)
        loss = x.final @ x.final

    module, run = compiled(Flat, backend), {"duration": 1, "steps": 2, "samples": 50_000, "seed": 0, "stderr": True}
    params = {"G": np.array([[2, 0.5], [0.5, 1]])}
    assert_agrees(module.gradient(params, **run), with_slopes(lambda G: np.linalg.inv(G + G.T).trace() * 2, params))
    with pytest.raises(ValueError, match=r"metric tilt on \(x\) is not finite and positive definite at the start"):
        module.gradient({"G": [[1, 2], [2, 1]]}, **run)


def test_the_drift_is_the_formula_that_is_proved(monkeypatch):
    assert CLAIMS["generator-drift"].formula is geometry.drift
    statuses = sg.derive(Sheared).rests_on
    assert {statuses[name] for name in ("generator-drift", "metric-brownian", "scheme-euler")} == {"proved"}
    monkeypatch.setattr(geometry, "drift", lambda chart, i: 7)
    assert sg.Metric([U], [[1]]).drift[0] == 7


def test_a_network_can_be_the_metric():
    class Learned(sg.Model):
        A = sg.param(20, 2)
        x = sg.state(2)
        J = A * sg.cos(A @ x)[:, None]
        x.next = x
        gamma = sg.output(sg.Metric(x, sg.eye(2) + (J.T @ J + (J.T @ J).T) / 2).christoffel[1, 0, 1])

    A, x = np.random.default_rng(0).standard_normal((20, 2)), np.array([0.2, -0.3])

    def metric(x):
        J = A * np.cos(A @ x)[:, None]
        return np.eye(2) + J.T @ J

    d = [(metric(x + move) - metric(x - move)) / 2e-6 for move in 1e-6 * np.eye(2)]
    lowered = [(d[0][s, 1] + d[1][s, 0] - d[s][0, 1]) / 2 for s in range(2)]
    found = compiled(Learned).forward({"A": A}, steps=1, state={"x": x}).outputs["gamma"]
    np.testing.assert_allclose(found, np.linalg.solve(metric(x), lowered)[1], rtol=1e-6)
