"""`sg.constraint`, from the class body to the standard errors."""

import numpy as np
import pytest
from modules import built, imported
from scipy.linalg import null_space
from scipy.optimize import minimize

import symgrad as sg
from symgrad.checking import check


class Shares(sg.Model):
    """It has a series, a size that only the data give, and constraints of each kind."""

    N, K = sg.size(), sg.size()
    w, level, y, spare = sg.param(N), sg.param(), sg.series(N), sg.data(K)
    total = sg.sum(w)
    whole = sg.constraint(total == 1)
    within = sg.constraint((w >= 0) & (w < 3 / K))
    ball = sg.constraint(level**2 + w[0] ** 2 <= 1)
    loss = (sg.sum((y - w) ** 2) + (level - 2) ** 2) / 2


@pytest.mark.parametrize("start", [[0.25] * 4, [0] * 4, [9, -9, 5, 1]], ids=["inside", "zero", "far outside"])
def test_constraints_of_each_kind_agree_with_slsqp(backend, start):
    y = np.array([[0.4, 0.9, -0.5, 0.2]] * 3)
    found = sg.estimate(built(Shares, backend), {"w": start, "level": 0}, y=y, spare=np.zeros(5))
    rules = [
        {"type": "eq", "fun": lambda x: x[:4].sum() - 1},
        {"type": "ineq", "fun": lambda x: 1 - x[4] ** 2 - x[0] ** 2},
    ]
    want = minimize(
        lambda x: (np.sum((y - x[:4]) ** 2) + 3 * (x[4] - 2) ** 2) / 2,
        [0.25, 0.25, 0.25, 0.25, 0],
        bounds=[(0, 0.6)] * 4 + [(None, None)],
        constraints=rules,
        tol=1e-13,
    ).x
    w, level = found.params.values()
    np.testing.assert_allclose([*w, level], want, atol=1e-6)
    assert (w >= 0).all() and (w < 0.6).all() and level**2 + w[0] ** 2 <= 1 and abs(w.sum() - 1) < 1e-14
    assert found.reasons == dict.fromkeys(["w[1]", "w[2]"], "fixed by the constraints")


class OnASphere(sg.Model, backend="numpy"):
    v, A, radius = sg.param(3), sg.data(3, 3), sg.param()
    unit = sg.constraint(sg.sum(v**2) == radius**2)
    loss = v @ A @ v / (2 * radius**2)


@pytest.mark.parametrize("radius", [1, 1e-6, 1e6])
@pytest.mark.parametrize("start", ["zero", "maximum", "anywhere"])
def test_the_covariance_is_that_of_the_lagrangian_on_the_tangent_space(start, radius):
    root = np.random.default_rng(0).normal(size=(3, 3))
    values, vectors = np.linalg.eigh(A := root + root.T)
    v = {"zero": np.zeros(3), "maximum": vectors[:, 2], "anywhere": np.array([3, -1, 0.5])}[start]
    found = sg.estimate(built(OnASphere, "numpy"), {"v": radius * v, "radius": radius}, wrt="v", A=A)
    assert abs(found.params["v"] @ vectors[:, 0]) == pytest.approx(radius, rel=1e-12)
    tangent = null_space(vectors[:, :1].T)
    want = tangent @ np.linalg.inv(tangent.T @ (A - values[0] * np.eye(3)) @ tangent) @ tangent.T
    np.testing.assert_allclose(found.covariance / radius**2, want, atol=1e-6)
    assert found.aic == pytest.approx(2 * found.loss + 2 * 2)


class Capped(sg.Model, backend="numpy"):
    a, b, cap = sg.param(lower=0), sg.param(lower=0), sg.param()
    budget, again = sg.constraint(a + b <= cap), sg.constraint(2 * cap >= 2 * a + 2 * b)
    loss = (a - 2) ** 2 + (b - 1) ** 2


@pytest.mark.parametrize(
    ("cap", "want"), [(5, [2, 1]), (3, [2, 1]), (2, [1.5, 0.5]), (1, [1, 0]), (0.5, [0.5, 0]), (0, [0, 0])]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_repeated_constraint_with_and_without_force(cap, want, dtype):
    found = sg.estimate(built(Capped, "numpy", dtype), {"a": 0, "b": 0, "cap": cap}, wrt=["a", "b"])
    np.testing.assert_allclose([found.params["a"], found.params["b"]], want, atol=1e-5 if dtype == "float32" else 1e-7)
    assert found.params["a"] + found.params["b"] <= cap


def test_a_minimum_on_the_edge_of_a_constraint_with_kinks():
    class Sparse(sg.Model, backend="numpy"):
        w = sg.param(3)
        small = sg.constraint(sg.sum(abs(w)) <= 1)
        loss = sg.sum((w - [2, 0.2, -1.5]) ** 2)

    found = sg.estimate(sg.compile(Sparse), {"w": [5, 3, 1]})
    np.testing.assert_allclose(
        [found.params["w"], found.stderr["w"]], [[0.75, 0, -0.25], [0.5, np.nan, 0.5]], atol=1e-7
    )


def test_constraints_that_nothing_meets_are_named():
    with pytest.raises(sg.ConvergenceError, match="meets budget, again"):
        sg.estimate(built(Capped, "numpy"), {"a": 0, "b": 0, "cap": -1}, wrt=["a", "b"])


def test_fit_refuses_what_it_cannot_keep():
    with pytest.raises(TypeError, match="cannot keep the constraint budget"):
        sg.fit(built(Capped, "numpy"), {"a": 0, "b": 0, "cap": 1})


def test_the_derivation_and_the_module_show_them(tmp_path):
    assert "budget = (a + b ≤ cap)" in str(sg.derive(Capped))
    assert r"\subsection*{Constraints}" in sg.derive(Shares).render("latex")
    module = imported(sg.generate(Capped, tmp_path))
    assert "budget = (a + b ≤ cap)" in module.__doc__
    assert sg.estimate(module, {"a": 0, "b": 0, "cap": 2}, wrt=["a", "b"]).params["a"] == pytest.approx(1.5)


def test_check_compares_their_derivatives():
    report = check(OnASphere)
    assert report.passed
    assert all(f"constraints: {call}" in str(report) for call in ("forward", "jacobian", "hessian"))


def test_a_layer_may_hold_one():
    class Stable(sg.Layer):
        def __init__(self):
            self.ar = sg.param(2)
            self.rule = sg.constraint(sg.sum(self.ar) <= 1)

    class Outer(sg.Model, backend="numpy"):
        part = Stable()
        loss = sg.sum((part.ar - 1) ** 2)

    np.testing.assert_allclose(sg.estimate(sg.compile(Outer), {"part.ar": [0, 0]}).params["part.ar"], 0.5)


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (lambda a, y: a <= y, "no input"),
        (lambda a, y: (a < 0) | (a > 1), "either of two"),
        (lambda a, y: a != 0, "is a comparison"),
        (lambda a, y: a - 1, "a condition is needed"),
        (lambda a, y: True, "already decided"),
    ],
)
def test_what_is_no_constraint_is_refused(condition, words):
    with pytest.raises(sg.ModelError, match=words):

        class Wrong(sg.Model):
            a, y = sg.param(), sg.data()
            rule = sg.constraint(condition(a, y))
            loss = (a - y) ** 2
