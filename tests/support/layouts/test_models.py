"""Whole models against the same recurrences in plain NumPy: the bundled ones, matrix states and fixed sizes."""

import numpy as np
import pytest
from harness.problems import Layers, normals, wide
from harness.references import assert_close, assert_is_gradient, sigmoid, softmax
from modules import built, held_to

import symgrad as sg
from symgrad.models.garch import Garch
from symgrad.models.gru import GRU
from symgrad.models.kalman import Kalman
from symgrad.models.lstm import LSTM
from symgrad.models.rnn import RNN


def assert_agrees(module, params, inputs, loss):
    result = module.gradient(params, **inputs)
    assert_close(result.loss, loss(params))
    assert_is_gradient(result.grad, loss, params)


def rnn_step(p, x, h, c):
    return np.tanh(p["U"] @ x + p["W"] @ h + p["B"]), c


def gru_step(p, x, h, c):
    given, kept = np.split(p["U"] @ x + p["B"], 3), np.split(p["W"] @ h + p["A"], 3)
    reset, update = sigmoid(given[0] + kept[0]), sigmoid(given[1] + kept[1])
    return (1 - update) * np.tanh(given[2] + reset * kept[2]) + update * h, c


def lstm_step(p, x, h, c):
    i, f, g, o = np.split(p["U"] @ x + p["W"] @ h + p["B"], 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


@pytest.mark.parametrize(("model", "step"), [(RNN, rnn_step), (GRU, gru_step), (LSTM, lstm_step)])
def test_bundled_cells(backend, model, step):
    module, problem = held_to(built(model, backend), "entries"), wide(batch=13, steps=9, D=7, K=10)
    params = normals(0.2, **{name: value.shape for name, value in module.init(D=7, H=37, K=10).items()})
    x, label = problem.inputs["x"], problem.inputs["label"]

    def loss(p):
        total = 0
        for row, t in np.ndindex(label.shape):
            if t == 0:
                h = c = np.zeros(37)
            h, c = step(p, x[row, t], h, c)
            total -= np.log(softmax(p["V"] @ h + p["C"])[label[row, t]])
        return total

    assert_agrees(module, params, {"x": x, "label": label}, loss)


@pytest.mark.parametrize("batch", [1, 21])
def test_bundled_garch(backend, batch):
    y = normals(y=(batch, 300))["y"]

    def loss(p):
        squares, total = (y - p["mu"]) ** 2, 0
        h = p["omega"] + (p["alpha"] + p["beta"]) * squares.mean(1)
        for square in squares.T:
            total += np.sum(np.log(2 * np.pi * h) + square / h) / 2
            h = p["omega"] + p["alpha"] * square + p["beta"] * h
        return total

    assert_agrees(built(Garch, backend), {"mu": 0.1, "omega": 0.2, "alpha": 0.15, "beta": 0.7}, {"y": y}, loss)


def gaussian_loss(residual, covariance):
    return (np.log(np.linalg.det(covariance)) + residual @ np.linalg.solve(covariance, residual)) / 2


def test_bundled_kalman_is_the_density_of_the_differences_between_observations(backend):
    y = normals(y=30)["y"].cumsum()
    y[[0, 1, 7, 8, 9, 29]] = np.nan
    seen = np.flatnonzero(~np.isnan(y))

    def loss(p):
        n = len(seen) - 1
        covariance = np.diag(p["q"] * np.diff(seen)) + p["r"] * (2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1))
        return gaussian_loss(np.diff(y[seen]), covariance) + n * np.log(2 * np.pi) / 2

    assert_agrees(built(Kalman, backend), {"r": 0.7, "q": 1.3}, {"y": y}, loss)


class MatrixKalman(sg.Model):
    N, M = sg.size(), sg.size()
    A, C, q = sg.param(N, N), sg.param(M, N), sg.param(N)
    y = sg.series(M)
    m, P = sg.state(N), sg.state(N, N)

    P.init = sg.eye(N)
    S, v = C @ P @ C.T + sg.eye(M), y - C @ m
    gain = sg.solve(S, C @ P).T
    m.next = A @ (m + gain @ v)
    P.next = A @ (P - gain @ C @ P) @ A.T + sg.diag(sg.exp(q))
    loss = (sg.logdet(S) + sg.sum(sg.solve(sg.cholesky(S), v) ** 2)) / 2


@pytest.mark.parametrize(("N", "M", "fixed"), [(9, 5, False), (3, 2, True)])
def test_matrix_states_with_solve_cholesky_and_logdet(backend, N, M, fixed):
    module = held_to(built(MatrixKalman, backend, **({"N": N, "M": M} if fixed else {})), "entries")
    y = normals(y=(2, 6, M))["y"]

    def loss(p):
        A, C, total = p["A"], p["C"], 0
        for series in y:
            m, P = np.zeros(N), np.eye(N)
            for seen in series:
                S, v = C @ P @ C.T + np.eye(M), seen - C @ m
                gain = P @ C.T @ np.linalg.inv(S)
                total += gaussian_loss(v, S)
                m, P = A @ (m + gain @ v), A @ (P - gain @ S @ gain.T) @ A.T + np.diag(np.exp(p["q"]))
        return total

    assert_agrees(module, normals(0.3, A=(N, N), C=(M, N), q=N), {"y": y}, loss)


@pytest.mark.parametrize("sizes", [{"H": 11}, {"D": 2, "H": 3, "K": 4}], ids=["one", "all_small"])
def test_sizes_fixed_in_the_code(backend, sizes):
    module, problem = built(Layers, backend, **sizes), wide(batch=7, **sizes)
    assert_agrees(module, problem.params, problem.inputs, problem.loss)
    assert module.init(D=2, K=4)["W"].shape == (sizes["H"],) * 2
    with pytest.raises(ValueError, match="H is fixed"):
        module.init(D=2, H=12, K=4)
    other = wide(**sizes | {"H": 12})
    with pytest.raises(ValueError, match=r"E must have the shape .*12\)"):
        module.gradient(other.params, **other.inputs)


class Sums(sg.Model):
    N = sg.size()
    W, b = sg.param(N, N), sg.param(N)
    x = sg.series(N)
    loss = sg.sum(W @ x + b * x)


@pytest.mark.parametrize(
    ("sizes", "batch", "steps"),
    [({}, 1, 2**20), ({}, 2**20, 1), ({"N": 2}, 1, 2**20), ({"N": 2}, 2**20, 1)],
    ids=["wide_steps", "wide_batch", "small_steps", "small_batch"],
)
def test_long_sums_in_float32_keep_their_accuracy(backend, sizes, batch, steps):
    # Added one by one in float32, these equal terms would be wrong by a percent.
    x, params = np.full((batch, steps, 2), 0.1, np.float32), {"W": np.eye(2), "b": np.ones(2)}
    module = held_to(built(Sums, backend, "float32", **sizes), "entries")
    result, total = module.gradient(params, x=x), 0.1 * batch * steps
    assert_close(result.loss, 4 * total, 1e-5)
    assert_close(result.grad["b"], np.full(2, total), 1e-5)
    assert_close(result.grad["W"], np.full((2, 2), total), 2e-4)


@pytest.mark.parametrize("shape", [(0, 5), (4, 0), (0,), (9, 0)])
def test_no_examples_or_no_steps_give_loss_zero_and_zero_gradients(backend, shape):
    garch = built(Garch, backend)
    result = garch.gradient(garch.init(), y=np.ones(shape))
    assert [result.loss, *result.grad.values()] == [0] * 5
