"""`sg.lyapunov`, against SciPy, PyTorch and exact arithmetic."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import torch
from expectations import assert_agrees, estimated
from modules import built, held_to

import symgrad as sg


class Stationary(sg.Model):
    N = sg.size()
    A, Q = sg.data(N, N), sg.data(N, N)
    P = sg.output(sg.lyapunov(A, Q))


class Stacked(sg.Model):
    A, Q, w = sg.param(2, 1, 2, 2), sg.param(3, 2, 2), sg.data()
    loss = sg.sum(sg.sin(sg.lyapunov(A * w, Q)))


def solver(route, dtype="float64"):
    module = built(Stationary, "numpy" if route == "numpy" else "numba", dtype)
    module = module if route == "numpy" else held_to(module, route)
    return lambda A, Q: module.forward({}, A=A, Q=Q).outputs["P"]


def companion(*roots):
    return scipy.linalg.companion(np.poly(roots).real)


def exactly(A, Q):
    with mpmath.workdps(60):
        a = np.vectorize(mpmath.mpf)(A.astype(float))
        solution = mpmath.lu_solve(mpmath.matrix((np.eye(A.size) - np.kron(a, a)).tolist()), Q.ravel().tolist())
    return np.array(solution.tolist(), float).reshape(A.shape)


ROUTES = pytest.mark.parametrize(
    ("route", "dtype"), [("numpy", "float64"), ("numpy", "float32"), ("entries", "float64"), ("rows", "float32")]
)


@ROUTES
def test_against_scipy(route, dtype):
    solve, rng = solver(route, dtype), np.random.default_rng(0)
    for n in (1, 3, 14, 50):
        A, Q = rng.normal(size=(2, 3, n, n))
        A *= np.reshape([0, 0.5, 0.99], (3, 1, 1)) / abs(np.linalg.eigvals(A)).max(1)[:, None, None]
        for got, a, q in zip(solve(A, Q), A, Q, strict=True):
            want = scipy.linalg.solve_discrete_lyapunov(a, q)
            assert abs(got - want).max() <= 2000 * np.finfo(dtype).eps * abs(want).max()


@ROUTES
def test_what_is_not_stable_is_nan_and_spoils_nothing_else(route, dtype):
    turns = [[[np.cos(t), -np.sin(t)], [np.sin(t), np.cos(t)]] for t in np.linspace(0.1, 3, 30)]
    roots = [companion(1, r) for r in (-1, 0.1, 0.3, 0.7, 0.9, 0.99, 1)]
    A = np.array([np.eye(2) / 2, np.diag([0.5, 1.01]), np.full((2, 2), np.nan), 1e20 * np.eye(2), *turns, *roots])
    P = solver(route, dtype)(A.astype(dtype), np.diag([0.75, 0]))
    np.testing.assert_allclose(P[0], np.diag([1, 0]), 1e-6)
    assert np.isnan(P[1:]).all()


@ROUTES
def test_roots_that_crowd_the_unit_circle_give_the_value_or_nan(route, dtype):
    solve, solved = solver(route, dtype), 0
    for count in (1, 2, 3, 4):
        A = np.array([companion(*[1 - gap] * count) for gap in 10.0 ** -np.arange(0.5, 11, 0.5)]).astype(dtype)
        for got, a in zip(solve(A, Q := np.diag(np.eye(count)[0])), A, strict=True):
            if not np.isnan(got).all():
                solved, want = solved + 1, exactly(a, Q)
                assert abs(got - want).max() <= {"float32": 1e-2, "float64": 2e-5}[dtype] * abs(want).max()
    assert solved >= {"float32": 10, "float64": 30}[dtype]


def test_two_orders_of_derivatives_of_stacks(backend):
    def loss(flat):
        A, Q = flat[:8].reshape(2, 1, 2, 2) * torch.tensor(w)[:, None, None, None, None], flat[8:].reshape(3, 4, 1)
        system = torch.eye(4) - torch.einsum("...ij,...kl->...ikjl", A, A).reshape(3, 2, 1, 4, 4)
        return (torch.linalg.inv(system) @ Q).sin().sum()

    flat, w = torch.tensor(np.random.default_rng(0).uniform(-0.5, 0.5, 20)), np.array([1, 0.5, -0.9])
    module, params = built(Stacked, backend), {"A": flat[:8].reshape(2, 1, 2, 2), "Q": flat[8:].reshape(3, 2, 2)}
    params = {name: own.numpy() for name, own in params.items()}
    slopes = np.concatenate([own.ravel() for own in module.gradient(params, w=w).grad.values()])
    np.testing.assert_allclose(slopes, torch.autograd.functional.jacobian(loss, flat), atol=1e-12)
    np.testing.assert_allclose(module.hessian(params, w=w), torch.autograd.functional.hessian(loss, flat), atol=1e-11)


def test_one_that_is_discarded_leaves_the_gradient_alone():
    class Diffuse(sg.Model):
        a, w = sg.param(1, 1), sg.data()
        loss = sg.where(w < 1, sg.lyapunov(a * w, sg.eye(1))[0, 0], 5)

    assert_agrees(built(Diffuse, "numpy").gradient({"a": [[1]]}, w=[0.5, 2]), {"loss": 19 / 3, "a": [[8 / 9]]})


def test_of_a_draw():
    class Random(sg.Model):
        m = sg.param()
        z = sg.normal(m, std=0.5)
        loss = sg.lyapunov(sg.tanh(z) * sg.eye(1), sg.eye(1))[0, 0]

    want = {"loss": (1 + np.exp(0.5) * np.cosh(0.6)) / 2, "m": np.exp(0.5) * np.sinh(0.6)}
    assert_agrees(estimated(Random, {"m": 0.3}), want)


@pytest.mark.parametrize(
    ("left", "right", "says"),
    [((2, 3), (2, 3), "square"), ((2, 2), (2,), "of one size"), ((2, 2, 2), (3, 2, 2), "stacks that broadcast")],
)
def test_mistakes(left, right, says):
    with pytest.raises(sg.ModelError, match=says):

        class Mistaken(sg.Model):
            A, Q = sg.param(*left), sg.param(*right)
            loss = sg.sum(sg.lyapunov(A, Q))


def test_a_fit_steps_back_from_what_is_not_stable():
    class Autoregression(sg.Model):
        a, y, mean, variance = sg.param(), sg.series(), sg.state(), sg.state()
        variance.init, variance.next, mean.next = sg.lyapunov([[a]], [[1]])[0, 0], 1, a * y
        loss = (sg.log(variance) + (y - mean) ** 2 / variance) / 2

    def loss(a):
        return ((1 - a**2) * y[0] ** 2 - np.log(1 - a**2) + np.sum((y[1:] - a * y[:-1]) ** 2)) / 2

    # Without its first term, the loss would be least at 1.05.
    y, module = 1.05 ** np.arange(60), built(Autoregression, "numpy")
    want = scipy.optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-12}).x
    assert np.isnan(module.forward({"a": 1.05}, y=y).loss)
    np.testing.assert_allclose(sg.estimate(module, {"a": 0}, y=y).params["a"], want, 1e-7)
